#include <tensorpipe/share/block.h>

#include <pthread.h>

#include <atomic>
#include <mutex>
#include <unordered_map>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/share/registry.h>

namespace tensorpipe::share {
namespace {

std::atomic<bool> everAllocated{false};
std::atomic<unsigned> forks{0};

struct Heaps {
  std::mutex mutex;
  std::unordered_map<Device, Heap> byDevice;
};

// It has its own lock: engines look here, and must not wait while a heap gives pages back.
struct Index {
  struct Entry {
    // Valid for as long as the entry exists.
    const Extent* extent;
    std::weak_ptr<Block> block;
  };

  std::mutex mutex;
  std::map<uintptr_t, Entry, std::greater<>> byAddress;
};

uintptr_t addressOf(const void* data) {
  return reinterpret_cast<uintptr_t>(data);
}

// What `read` makes of the entry that holds the range, or an empty value.
template <class Read>
std::invoke_result_t<Read, const Index::Entry&> lookUp(const void* data, size_t length, Read read) {
  if (!everAllocated.load(std::memory_order_relaxed)) return {};
  auto& index = os::perProcess<Index>();
  const std::lock_guard lock(index.mutex);
  const auto found = index.byAddress.lower_bound(addressOf(data));
  if (found == index.byAddress.end()) return {};
  const size_t offset = addressOf(data) - found->first;
  const size_t size = found->second.extent->size;
  if (offset >= size || length > size - offset) return {};
  return read(found->second);
}

}  // namespace

Error Block::allocate(size_t size, const Device& device, std::shared_ptr<Block>& block) {
  Medium* medium = nullptr;
  if (Error error = findMedium(device.type, medium)) return error;
  if (!everAllocated.exchange(true)) pthread_atfork([] { forks++; }, nullptr, nullptr);

  std::shared_ptr<Block> made;
  {
    auto& heaps = os::perProcess<Heaps>();
    const std::lock_guard lock(heaps.mutex);
    const Device place(device.type, medium == &hostMedium() ? 0 : device.index);
    Heap& heap = heaps.byDevice.try_emplace(place, *medium, place).first->second;
    Extent extent;
    if (Error error = heap.take(size, extent)) return error;
    made = std::make_shared<Block>(heap, std::move(extent), forks);
  }
  if (Error error = medium->settle(device.index)) return error;
  {
    auto& index = os::perProcess<Index>();
    const std::lock_guard lock(index.mutex);
    index.byAddress[addressOf(made->extent_.data)] = {&made->extent_, made};
  }
  block = std::move(made);
  return {};
}

Block::~Block() {
  if (segment().inherited()) return;
  {
    auto& index = os::perProcess<Index>();
    const std::lock_guard lock(index.mutex);
    index.byAddress.erase(addressOf(extent_.data));
  }
  const std::lock_guard lock(os::perProcess<Heaps>().mutex);
  if (forks_ != forks && segment().onHost()) {
    heap_.abandon(extent_);
  } else {
    heap_.giveBack(std::move(extent_));
  }
}

std::shared_ptr<Block> Block::find(const void* data, size_t length) {
  return lookUp(data, length, [](const Index::Entry& entry) { return entry.block.lock(); });
}

std::shared_ptr<Segment> Block::findHostSegment(const void* data, size_t length) {
  return lookUp(data, length, [](const Index::Entry& entry) {
    return entry.extent->segment->onHost() ? entry.extent->segment : nullptr;
  });
}

bool contains(const void* data, size_t length) {
  return Block::findHostSegment(data, length) != nullptr;
}

Usage Block::usage() {
  auto& heaps = os::perProcess<Heaps>();
  const std::lock_guard lock(heaps.mutex);
  Usage usage;
  for (const auto& [device, heap] : heaps.byDevice) heap.addTo(usage);
  return usage;
}

void Block::trim() {
  auto& heaps = os::perProcess<Heaps>();
  const std::lock_guard lock(heaps.mutex);
  for (auto& [device, heap] : heaps.byDevice) heap.trim();
}

}  // namespace tensorpipe::share
