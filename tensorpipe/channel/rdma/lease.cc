#include <tensorpipe/channel/rdma/lease.h>

#include <algorithm>

#include <tensorpipe/channel/rdma/kept.h>

namespace tensorpipe::channel::rdma {

Error Lease::take(Territory& territory, const std::shared_ptr<ibv::Domain>& domain,
                  const Chunk& chunk, Use use) {
  use_ = use;
  const bool target = use == Use::kTarget;
  const unsigned keptAccess = target ? IBV_ACCESS_LOCAL_WRITE : IBV_ACCESS_MW_BIND;
  const unsigned access = target ? IBV_ACCESS_LOCAL_WRITE : IBV_ACCESS_REMOTE_READ;
  const auto pin = [&](ibv::Region& region, unsigned rights) {
    registrations_++;
    return territory.pin(chunk.place, region, rights);
  };
  const auto takeKept = [&](Part& part) {
    char* start = static_cast<char*>(part.range.iov_base);
    part.region = keptRegion(domain, start, keptAccess,
                             [&](ibv::Region& region) { return pin(region, keptAccess); });
    if (!part.region) return false;
    const iovec& kept = part.region->range();
    const size_t rest = static_cast<char*>(kept.iov_base) + kept.iov_len - start;
    part.range.iov_len = std::min(part.range.iov_len, rest);
    return target || addWindow(*domain, part);
  };

  const uint64_t largest = std::max<uint64_t>(domain->nic->limits.max_mr_size, 1);
  for (iovec rest : chunk.pieces) {
    while (rest.iov_len > 0) {
      Part part{pieceOf(rest.iov_base, std::min<uint64_t>(rest.iov_len, largest))};
      if (use == Use::kSource || !takeKept(part)) {
        part.region = std::make_shared<ibv::Region>(domain, part.range);
        if (Error error = pin(*part.region, access)) return error;
      }
      const size_t taken = part.range.iov_len;
      rest = pieceOf(static_cast<char*>(rest.iov_base) + taken, rest.iov_len - taken);
      parts_.push_back(std::move(part));
    }
  }
  return {};
}

bool Lease::addWindow(const ibv::Domain& domain, Part& part) {
  part.window = ibv::verbs().allocMw(domain.handle.get(), IBV_MW_TYPE_1);
  if (part.window == nullptr) return false;
  windows_.push_back({ibv::Owned<ibv_mw>(part.window),
                      {part.region->handle(), ibv::addressOf(part.range.iov_base),
                       part.range.iov_len, IBV_ACCESS_REMOTE_READ}});
  return true;
}

void Lease::end() {
  windows_.clear();
  parts_.clear();
}

std::vector<Segment> Lease::segments() const {
  std::vector<Segment> segments;
  segments.reserve(parts_.size());
  for (const auto& [range, region, window] : parts_) {
    const ibv_mr& keys = *region->handle();
    const uint32_t remoteKey = window ? window->rkey : keys.rkey;
    segments.push_back({ibv::addressOf(range.iov_base), range.iov_len,
                        use_ == Use::kTarget ? keys.lkey : remoteKey});
  }
  return segments;
}

bool Lease::mayBeStale() const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [](const Part& part) { return part.region->mayBeStale(); });
}

}  // namespace tensorpipe::channel::rdma
