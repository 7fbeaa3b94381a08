#include <tensorpipe/gpu/staging.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <set>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::gpu {
namespace {

using Kind = Staging::Kind;
using Request = StagingPool::Request;

bool onDevice(Kind kind) {
  return kind == Kind::kDeviceByDescriptor || kind == Kind::kDeviceByHandle;
}

bool shareACap(const Request& a, const Request& b) {
  return a.place == b.place && (a.kind == b.kind || (onDevice(a.kind) && onDevice(b.kind)));
}

// Few sizes, so that a buffer fits the next load too.
size_t roundedUp(const Request& request) {
  constexpr size_t kCoarsestStep = 64 * tuning::kMiB;
  const size_t smallest = onDevice(request.kind) ? 2 * tuning::kMiB : 64 * tuning::kKiB;
  if (request.size <= kCoarsestStep) return std::bit_ceil(std::max(request.size, smallest));
  return (request.size + kCoarsestStep - 1) / kCoarsestStep * kCoarsestStep;
}

Error makeOnHost(const Request& request, Staging& staging) {
  static std::atomic<uint64_t> made{0};
  staging.id = ++made;
  if (Error error = os::createSharedMemory("tp-staging", staging.size, staging.descriptor)) {
    return error;
  }
  if (Error error = os::Mapping::map(staging.descriptor, staging.size, staging.mapping)) {
    return error;
  }
  if (request.kind == Kind::kPinned) staging.descriptor.reset();
  staging.host = staging.mapping.data();
  if (request.place.accelerator == nullptr) return {};
  return runtimeOf(request.place)
      .pin(request.place.device, {staging.host, staging.size}, staging.view);
}

// After a failure, `view` says whether there is anything to free.
Error makeOnDevice(const Request& request, Staging& staging) {
  Runtime& runtime = runtimeOf(request.place);
  const int device = request.place.device;
  if (request.kind == Kind::kDeviceByDescriptor) {
    Range mapped;
    if (Error error = runtime.createShareable(device, staging.size, mapped, staging.descriptor)) {
      return error;
    }
    staging.view = mapped.base;
    staging.size = mapped.size;
  } else if (Error error = runtime.allocate(device, staging.size, staging.view)) {
    return error;
  }
  Memory memory;
  if (Error error = runtime.inspect(staging.view, memory)) return error;
  staging.id = memory.id;
  return request.kind == Kind::kDeviceByHandle ? runtime.exportHandle(memory, staging.handle)
                                               : Error();
}

}  // namespace

Done holding(std::shared_ptr<const void> kept, Done done) {
  return [kept = std::move(kept), done = std::move(done)](const Error& error) mutable {
    kept.reset();
    done(error);
  };
}

StagingPool::~StagingPool() {
  for (const Block& block : blocks_) discard(block);
}

void StagingPool::acquire(const Chunk& chunk, const Request& request, Granted granted) {
  if (chunk.abandoned) return granted(makeError<CancelledError>(), nullptr);
  const auto sameUser = [&](const Waiting& other) { return other.request.user == request.user; };
  if (request.outOfTurn || std::ranges::none_of(waiting_, sameUser)) {
    Lease lease;
    const Error error = tryAcquire(request, lease);
    if (error || lease) return granted(error, std::move(lease));
  }
  waiting_.push_back({&chunk, request, std::move(granted)});
}

void StagingPool::acquireWithFence(const Chunk& chunk, const Request& request, Granted granted) {
  Waiter& waiter = engine_.service<Waiter>();
  if (request.user == kBriefUser) {
    return waiter.afterFence(
        chunk, [this, &chunk, request, granted = std::move(granted)](const Error& error) mutable {
          error ? granted(error, nullptr) : acquire(chunk, request, std::move(granted));
        });
  }
  // Fences pass in any order, and a chunk must not lose its buffer to one that is sent after it.
  acquire(chunk, request,
          [&waiter, &chunk, granted = std::move(granted)](const Error& error, Lease lease) {
            if (error) return granted(error, nullptr);
            waiter.afterFence(chunk,
                              [granted, lease = std::move(lease)](const Error& failure) mutable {
                                if (failure) lease.reset();
                                granted(failure, std::move(lease));
                              });
          });
}

Error StagingPool::tryAcquire(const Request& request, Lease& lease) {
  Block* best = nullptr;
  bool mayWait = false;
  for (Block& block : blocks_) {
    if (!shareACap(block.madeFor, request)) continue;
    const bool own = block.madeFor.user == request.user;
    mayWait |= own && block.leased && !request.outOfTurn;
    const bool fits = !block.leased && block.madeFor.kind == request.kind &&
                      block.staging->size >= request.size && (own || request.kind == Kind::kPinned);
    if (fits && (best == nullptr || block.staging->size <= best->staging->size)) best = &block;
  }
  if (best == nullptr) {
    Block block{request, std::make_shared<Staging>()};
    block.staging->size = roundedUp(request);
    if (!makeRoom(request, block.staging->size) && mayWait) return {};
    free_.validUntil = {};
    if (Error error =
            (onDevice(request.kind) ? makeOnDevice : makeOnHost)(request, *block.staging)) {
      discard(block);
      return mayWait ? Error() : error;
    }
    best = &blocks_.emplace_back(std::move(block));
  }
  lease = lend(*best, request.user);
  return {};
}

// Returns whether `size` more bytes now fit under the cap.
bool StagingPool::makeRoom(const Request& request, size_t size) {
  size_t total = 0;
  for (const Block& block : blocks_) {
    if (shareACap(block.madeFor, request)) total += block.staging->size;
  }
  size_t cap = tuning::kPinnedStagingBytes;
  if (onDevice(request.kind)) {
    const size_t free = runtimeOf(request.place).freeMemory(request.place.device);
    cap = std::min(tuning::kDeviceStagingBytes, (free + total) / tuning::kFreeMemoryDivisor);
  }
  total += size;
  discardIdle([&](const Block& block) {
    if (total <= cap || !shareACap(block.madeFor, request) || !canBeFreed(block)) return false;
    total -= block.staging->size;
    return true;
  });
  return total <= cap;
}

Lease StagingPool::lend(Block& block, const void* user) {
  block.leased = true;
  block.madeFor.user = user;
  const auto giveBack = [this, &block](Staging* /*staging*/) {
    block.leased = false;
    block.idleSince = loop::Clock::now();
    const auto isIt = [&](const Block& other) { return &other == &block; };
    blocks_.splice(blocks_.end(), blocks_, std::ranges::find_if(blocks_, isIt));
    if (onDevice(block.madeFor.kind) && !expiry_.running()) expire();
    reconsider();
  };
  return {block.staging.get(), giveBack};
}

void StagingPool::reconsider() {
  if (waiting_.empty() || std::exchange(serveScheduled_, true)) return;
  engine_.post([this] { serveWaiting(); });
}

void StagingPool::serveWaiting() {
  serveScheduled_ = false;
  std::vector<std::tuple<Granted, Error, Lease>> served;
  std::set<const void*> blocked;
  waiting_.remove_if([&](Waiting& waiting) {
    Lease lease;
    Error error;
    if (waiting.chunk->abandoned) {
      error = makeError<CancelledError>();
    } else if (!blocked.contains(waiting.request.user)) {
      error = tryAcquire(waiting.request, lease);
    }
    if (!error && !lease) {
      blocked.insert(waiting.request.user);
      return false;
    }
    served.emplace_back(std::move(waiting.granted), std::move(error), std::move(lease));
    return true;
  });
  for (auto& [granted, error, lease] : served) granted(error, std::move(lease));
}

// Idle device memory goes back to the application. Pinned memory stays until its room is needed.
void StagingPool::expire() {
  const auto now = loop::Clock::now();
  bool more = false;
  discardIdle([&](const Block& block) {
    if (!onDevice(block.madeFor.kind)) return false;
    const bool old = now - block.idleSince >= tuning::kDeviceStagingIdleTime && canBeFreed(block);
    more |= !old;
    return old;
  });
  if (more) expiry_.start(engine_, tuning::kDeviceStagingIdleTime / 3, [this] { expire(); });
}

void StagingPool::forget(const void* user) {
  discardIdle([&](const Block& block) {
    return block.madeFor.user == user && block.madeFor.kind != Kind::kPinned;
  });
}

template <class Predicate>
void StagingPool::discardIdle(Predicate predicate) {
  blocks_.remove_if([&](const Block& block) {
    if (block.leased || !predicate(block)) return false;
    discard(block);
    return true;
  });
}

// Behind a stalled stream nothing is freed, and a buffer that is kept can at least be used again.
bool StagingPool::canBeFreed(const Block& block) {
  return block.staging->view == nullptr || block.madeFor.kind == Kind::kDeviceByDescriptor ||
         !reclaimer_.isBehind();
}

void StagingPool::discard(const Block& block) {
  const std::shared_ptr<Staging>& staging = block.staging;
  staging->descriptor.reset();
  if (staging->view == nullptr) return;
  const Place place = block.madeFor.place;
  if (block.madeFor.kind == Kind::kDeviceByDescriptor) {
    return runtimeOf(place).unmapShareable(place.device, {staging->view, staging->size});
  }
  reclaimer_.add(place, [place, staging] {
    if (staging->host == nullptr) return runtimeOf(place).deallocate(place.device, staging->view);
    runtimeOf(place).unpin(place.device, {staging->host, staging->size});
  });
}

size_t StagingPool::affordable(const Place& place, const void* user) {
  const auto now = loop::Clock::now();
  if (free_.place != place || now >= free_.validUntil) {
    free_ = {place, runtimeOf(place).freeMemory(place.device), now + tuning::kFreeMemoryAge};
  }
  size_t room = tuning::kDeviceStagingBytes;
  size_t largestOwn = tuning::kSmallestDeviceChunk;
  for (const Block& block : blocks_) {
    if (block.madeFor.place != place || !onDevice(block.madeFor.kind)) continue;
    if (block.madeFor.user == user) {
      largestOwn = std::max(largestOwn, block.staging->size);
    } else if (block.leased) {
      room -= std::min(room, block.staging->size);
    }
  }
  const size_t fresh = std::min(room, free_.bytes / tuning::kFreeMemoryDivisor);
  return std::max(largestOwn, std::bit_floor(fresh));
}

size_t StagingPool::bytesOf(const void* user) const {
  size_t total = 0;
  for (const Block& block : blocks_) total += block.madeFor.user == user ? block.staging->size : 0;
  return total;
}

}  // namespace tensorpipe::gpu
