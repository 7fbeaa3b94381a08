#include <tensorpipe/gpu/imports.h>

#include <algorithm>

#include <tensorpipe/gpu/staging.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::gpu {
namespace {

Imports::Mapped releasedBy(Range range, std::function<void()> release) {
  return {new Range(range), [release = std::move(release)](const Range* dropped) {
            release();
            delete dropped;
          }};
}

}  // namespace

template <class Open>
Error Imports::find(const Place& place, uint64_t id, Mapped& mapped, Open open) {
  const Key key{id, place.device, place.accelerator};
  auto found = entries_.find(key);
  if (found == entries_.end()) {
    if (Error error = open()) return error;
    if (entries_.size() >= capacity_) {
      const auto usedAt = [](const auto& entry) { return entry.second.usedAt; };
      entries_.erase(std::ranges::min_element(entries_, {}, usedAt));
    }
    found = entries_.emplace(key, Entry{mapped}).first;
  }
  mapped = found->second.mapped;
  found->second.usedAt = ++lookups_;
  if (idleTime_ && !expiry_.running()) expire();
  return {};
}

Imports::Mapped Imports::reclaimedBy(const Place& place, Range range,
                                     std::function<void()> release) {
  Reclaimer& reclaimer = engine_.service<StagingPool>().reclaimer();
  return releasedBy(
      range, [&reclaimer, place, release = std::move(release)] { reclaimer.add(place, release); });
}

Error Imports::byHandle(const Place& place, uint64_t id, const IpcHandle& handle, Mapped& mapped) {
  return find(place, id, mapped, [&] {
    Range range;
    Error error = runtimeOf(place).openHandle(place.device, handle, range);
    if (error) return error;
    mapped = reclaimedBy(place, range, [=] { runtimeOf(place).closeHandle(place.device, range); });
    return error;
  });
}

Error Imports::byDescriptor(const Place& place, uint64_t id, const os::Fd& descriptor, size_t size,
                            Mapped& mapped) {
  return find(place, id, mapped, [&] {
    Range range;
    Error error = runtimeOf(place).importShareable(place.device, descriptor, size, range);
    if (error) return error;
    mapped = releasedBy(range, [=] { runtimeOf(place).unmapShareable(place.device, range); });
    return error;
  });
}

Error Imports::hostMemory(const Place& place, uint64_t id, const os::Fd& descriptor, size_t size,
                          Mapped& mapped) {
  return find(place, id, mapped, [&] {
    auto mapping = std::make_shared<os::Mapping>();
    if (Error error = os::Mapping::map(descriptor, size, *mapping)) return error;
    const Range host{mapping->data(), size};
    if (place.accelerator == nullptr) {
      mapped = releasedBy(host, [mapping] {});
      return Error();
    }
    char* view = nullptr;
    if (Error error = runtimeOf(place).pin(place.device, host, view)) return error;
    mapped = reclaimedBy(place, {view, size},
                         [place, host, mapping] { runtimeOf(place).unpin(place.device, host); });
    return Error();
  });
}

void Imports::expire() {
  const uint64_t oldest = lookupsAtTicks_[0];
  lookupsAtTicks_ = {lookupsAtTicks_[1], lookups_};
  std::erase_if(entries_, [&](const auto& entry) {
    return entry.second.usedAt <= oldest && entry.second.mapped.use_count() == 1;
  });
  if (!entries_.empty()) expiry_.start(engine_, *idleTime_ / 2, [this] { expire(); });
}

}  // namespace tensorpipe::gpu
