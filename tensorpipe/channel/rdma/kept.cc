#include <tensorpipe/channel/rdma/kept.h>

#include <algorithm>
#include <map>
#include <mutex>

#include <tensorpipe/common/log.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::channel::rdma {
namespace {

using os::perProcess;
using transport::ibv::addressOf;
using transport::ibv::Domain;
using transport::ibv::Region;

struct Block {
  // Held while it is being registered, so that the chunks in it wait for one registration.
  std::mutex mutex;
  std::shared_ptr<Region> region;
  bool refused = false;
};

struct Promise {
  const char* data;
  size_t length;
  // By the block's offset and its access.
  std::map<const Domain*, std::map<std::pair<size_t, unsigned>, std::shared_ptr<Block>>> blocks;
};

struct Promises {
  // They may overlap.
  Promise* holding(uint64_t address) {
    for (auto next = byStart.upper_bound(address); next != byStart.begin();) {
      auto& [start, promise] = *--next;
      if (address - start < promise.length) return &promise;
      if (address - start >= longest) break;
    }
    return nullptr;
  }

  std::mutex mutex;
  std::multimap<uint64_t, Promise> byStart;
  size_t longest = 0;
};

}  // namespace

std::shared_ptr<void> promiseToKeep(const void* data, size_t length) {
  auto& promises = perProcess<Promises>();
  std::unique_lock lock(promises.mutex);
  promises.longest = std::max(promises.longest, length);
  const auto entry =
      promises.byStart.emplace(addressOf(data), Promise{static_cast<const char*>(data), length});
  lock.unlock();
  return {&promises, [entry](Promises* owner) {
            if (owner != &perProcess<Promises>()) return;
            std::unique_lock lock(owner->mutex);
            const auto slowToDestroy = owner->byStart.extract(entry);
            lock.unlock();
          }};
}

std::shared_ptr<Region> keptRegion(const std::shared_ptr<Domain>& domain, const char* address,
                                   unsigned access, const std::function<Error(Region&)>& pin) {
  auto& promises = perProcess<Promises>();
  std::unique_lock lock(promises.mutex);
  Promise* promise = promises.holding(addressOf(address));
  if (promise == nullptr) return nullptr;
  const size_t size = std::min<uint64_t>(tuning::kRdmaKeptBlock, domain->nic->limits.max_mr_size);
  const size_t offset = (address - promise->data) / size * size;
  const iovec range = pieceOf(promise->data + offset, std::min(size, promise->length - offset));
  std::shared_ptr<Block>& slot = promise->blocks[domain.get()][{offset, access}];
  if (!slot) slot = std::make_shared<Block>();
  const std::shared_ptr<Block> block = slot;
  lock.unlock();

  const std::lock_guard registering(block->mutex);
  if (block->refused || (block->region && !block->region->mayBeStale())) return block->region;
  block->region = std::make_shared<Region>(domain, range);
  if (Error error = pin(*block->region)) {
    logDecision("rdma registers a block of RegisteredMemory for each message: ", error.what());
    block->region.reset();
    block->refused = true;
  }
  return block->region;
}

void dropKeptRegions(const Domain& domain) {
  auto& promises = perProcess<Promises>();
  std::vector<decltype(Promise::blocks)::node_type> slowToDestroy;
  const std::lock_guard lock(promises.mutex);
  for (auto& [start, promise] : promises.byStart) {
    if (auto blocks = promise.blocks.extract(&domain)) slowToDestroy.push_back(std::move(blocks));
  }
}

}  // namespace tensorpipe::channel::rdma
