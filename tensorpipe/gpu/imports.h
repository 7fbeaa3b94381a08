#pragma once

#include <map>
#include <memory>
#include <optional>

#include <tensorpipe/gpu/runtime.h>
#include <tensorpipe/loop/task.h>
#include <tensorpipe/loop/watcher.h>

namespace tensorpipe::gpu {

// The memory of one peer that is mapped here. Entries go by the peer's ids, since it reuses
// addresses.
class Imports {
 public:
  // Where the copies of a place find the memory. It stays mapped for as long as this is held.
  using Mapped = std::shared_ptr<const Range>;

  // With `idleTime`, an entry that was not used for so long is dropped.
  Imports(loop::Engine& engine, size_t capacity, std::optional<std::chrono::milliseconds> idleTime)
      : engine_(engine), capacity_(capacity), idleTime_(idleTime) {}

  Error byHandle(const Place& place, uint64_t id, const IpcHandle& handle, Mapped& mapped);
  Error byDescriptor(const Place& place, uint64_t id, const os::Fd& descriptor, size_t size,
                     Mapped& mapped);
  Error hostMemory(const Place& place, uint64_t id, const os::Fd& descriptor, size_t size,
                   Mapped& mapped);

  size_t size() const { return entries_.size(); }

 private:
  using Key = std::tuple<uint64_t, int, const Accelerator*>;

  struct Entry {
    Mapped mapped;
    // The number of the lookup that last found it.
    uint64_t usedAt = 0;
  };

  template <class Open>
  Error find(const Place& place, uint64_t id, Mapped& mapped, Open open);
  Mapped reclaimedBy(const Place& place, Range range, std::function<void()> release);
  void expire();

  loop::Engine& engine_;
  const size_t capacity_;
  const std::optional<std::chrono::milliseconds> idleTime_;
  std::map<Key, Entry> entries_;
  uint64_t lookups_ = 0;
  // How many lookups there had been at the last two ticks, which are half the idle time apart.
  std::array<uint64_t, 2> lookupsAtTicks_{};
  loop::Timer expiry_;
};

}  // namespace tensorpipe::gpu
