#include <tensorpipe/channel/rdma/mover.h>

#include <algorithm>

#include <tensorpipe/transport/ibv/off_engine.h>
#include <tensorpipe/transport/ibv/tuning.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::channel::rdma {
namespace {

struct Locator {
  int32_t device = 0;
  std::vector<Segment> segments;

  NOP_STRUCTURE(Locator, device, segments);

  bool hasLength(size_t length) const {
    for (const Segment& segment : segments) {
      if (segment.length == 0 || segment.length > length) return false;
      length -= segment.length;
    }
    return length == 0;
  }
};

// The two lists have the same length in all, but need not be cut alike.
std::vector<ibv::Work> planReads(std::vector<Segment> source, std::vector<Segment> target,
                                 uint32_t largest) {
  std::vector<ibv::Work> reads;
  for (auto from = source.begin(), to = target.begin(); from != source.end();) {
    const auto length =
        static_cast<uint32_t>(std::min<uint64_t>({from->length, to->length, largest}));
    reads.push_back({IBV_WR_RDMA_READ, to->address, length, to->key, from->address, from->key});
    for (auto* side : {&from, &to}) {
      (*side)->address += length;
      if (((*side)->length -= length) == 0) ++*side;
    }
  }
  return reads;
}

}  // namespace

std::unique_ptr<Channel> Territory::open(Host& host) {
  return std::make_unique<Mover>(host, shared_from_this());
}

std::string Mover::refusal(const Load& load) {
  std::string reason = territory_->refusal(host_, load);
  if (!reason.empty()) return reason;
  if (load.bytes < load.pieces * tuning::kSmallestRdmaPiece) {
    return "the buffers are too small to be worth registering";
  }
  return links_.refusal(load.source.index, load.target.device);
}

Pace Mover::pace(const Chunk& whole) {
  Pace pace{std::clamp(whole.length / tuning::kRdmaChunks, tuning::kSmallestRdmaChunk,
                       tuning::kLargestRdmaChunk),
            tuning::kRdmaChunks};
  // Leave most of a small allowance to the other direction, and to other pipes.
  const size_t share = ibv::lockableBytes().value_or(SIZE_MAX) / 4;
  pace.chunkBytes = std::clamp(share / pace.window, tuning::kSmallestRdmaPiece, pace.chunkBytes);
  return pace;
}

void Mover::expose(const Chunk& chunk, Exposed exposed) {
  const auto link = links_.serving(chunk.place.device);
  const Done failed = [exposed](const Error& error) { exposed(error, {}); };
  const auto leased = [this, &chunk, link, exposed, failed](const std::shared_ptr<Lease>& lease) {
    const Done offer = [this, &chunk, lease, exposed, failed](const Error& error) {
      if (error) return release(lease, [failed, error] { failed(error); });
      exposed_[&chunk] = lease;
      host_.engine().post([exposed, locator = Locator{chunk.place.device, lease->segments()}] {
        exposed({}, wire::encode(locator));
      });
    };
    if (lease->windows().empty()) return offer({});
    bindWindows(chunk, *link, lease, offer);
  };
  // Binding a window takes a queue pair, and the first pull has yet to make that.
  lease(chunk, link ? Lease::Use::kSourceWithWindows : Lease::Use::kSource, leased, failed);
}

void Mover::bindWindows(const Chunk& chunk, Link& link, const std::shared_ptr<Lease>& lease,
                        Done done) {
  const auto post = [lease](ibv::QueuePair& pair, size_t first, size_t count) {
    for (const auto& window : std::span(lease->windows()).subspan(first, count)) {
      pair.bind(window.handle.get(), window.target);
    }
  };
  link.run({&chunk, lease->windows().size(), post, std::move(done)});
}

void Mover::withdraw(const Chunk& chunk, std::function<void()> done) {
  release(exposed_.extract(&chunk).mapped(), done);
}

void Mover::pull(const Chunk& chunk, std::string_view locator, Done done) {
  Locator source;
  if (!wire::decode(locator, source) || !source.hasLength(chunk.length)) {
    return done(describe<ProtocolError>("the peer's RDMA locator does not match its buffers"));
  }
  const auto leased = [this, &chunk, source, done](const std::shared_ptr<Lease>& lease) {
    const Done finish = [this, lease, done](const Error& error) {
      release(lease, [done, error] { done(error); });
    };
    const std::string refusal = links_.refusal(source.device, chunk.place.device);
    if (!refusal.empty()) return finish(makeError<RouteError>(refusal));
    const auto link = links_.reading(source.device, chunk.place.device);
    link->whenConnected(chunk,
                        [this, &chunk, source, lease, finish, &link = *link](const Error& error) {
                          if (error) return finish(error);
                          read(chunk, link, *lease, source.segments, finish);
                        });
  };
  lease(chunk, Lease::Use::kTarget, leased, done);
}

void Mover::read(const Chunk& chunk, Link& link, const Lease& lease,
                 const std::vector<Segment>& source, Done done) {
  auto reads = planReads(source, lease.segments(), link.largestMessage());
  const size_t requests = reads.size();
  link.run({&chunk, requests,
            [reads = std::move(reads)](ibv::QueuePair& pair, size_t first, size_t count) {
              pair.post(std::span(reads).subspan(first, count));
            },
            [this, &chunk, &lease, done = std::move(done)](const Error& error) {
              if (error) return done(error);
              if (lease.mayBeStale()) {
                return done(describe<RouteError>("a fork may have moved the target's pages"));
              }
              readBytes_ += chunk.length;
              done({});
            }});
}

void Mover::lease(const Chunk& chunk, Lease::Use use, Leased leased, Done failed) {
  territory_->prepare(host_, chunk, [=, this, &chunk](Error error, std::vector<ibv::Port> ports) {
    std::shared_ptr<ibv::Domain> domain;
    if (!error) error = links_.settle(chunk.place.device, std::move(ports), domain);
    if (error) return failed(error);
    const auto lease = std::make_shared<Lease>();
    const auto result = std::make_shared<Error>();
    ibv::offEngine(
        host_.engine(),
        [=, this, &chunk] { *result = lease->take(*territory_, domain, chunk, use); },
        [=, this, &chunk] {
          registrations_ += lease->registrations();
          if (!*result && !chunk.abandoned) return leased(lease);
          release(lease, [=] { failed(*result ? *result : makeError<CancelledError>()); });
        });
  });
}

void Mover::release(const std::shared_ptr<Lease>& lease, const std::function<void()>& then) {
  ibv::offEngine(
      host_.engine(), [lease] { lease->end(); }, then);
}

void Mover::report(PipeInfo& info) const {
  if (registrations_ == 0) return;
  info.counters[territory_->kind() + "_read_bytes"] = readBytes_;
  info.counters[territory_->kind() + "_registrations"] = registrations_;
}

}  // namespace tensorpipe::channel::rdma
