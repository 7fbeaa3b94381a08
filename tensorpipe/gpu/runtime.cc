#include <tensorpipe/gpu/runtime.h>

#include <fcntl.h>

#include <cstring>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/copier.h>
#include <tensorpipe/gpu/staging.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::gpu {

Error Runtime::locate(const void* pointer, size_t length, Region& region) {
  Memory memory;
  if (Error error = inspect(pointer, memory)) return error;
  // A copy that faults would end every use of the GPU in this process.
  const bool plain = memory.kind == Memory::Kind::kPlain;
  const bool inside = (plain ? memory.allocation : memory.block).holds(pointer, length);
  if (Memory last;
      !inside && (plain || inspect(static_cast<const char*>(pointer) + length - 1, last))) {
    return describe<LogicError>("its ", length, " bytes run past the end of its allocation");
  }
  // One query then serves all the small allocations of a block.
  const bool alone = plain && memory.allocation.size >= tuning::kSmallestMappedAllocation;
  const auto [base, size] = alone ? memory.allocation : memory.block;
  region = {base, base + size, memory.device};
  return {};
}

Device Runtime::deviceOf(const void* pointer) {
  Memory memory;
  return {deviceType(), pointer == nullptr || inspect(pointer, memory) ? 0 : memory.device};
}

Error Runtime::record(std::span<const Stream> streams, std::shared_ptr<Fence>& fence) {
  auto events = std::make_shared<EventFence>();
  for (const Stream& stream : streams) {
    std::shared_ptr<Event> event;
    if (Error error = borrowEvent(deviceOfStream(stream.handle, stream.device), event))
      return error;
    if (Error error = event->record(stream.handle)) return error;
    events->add(std::move(event));
  }
  fence = std::move(events);
  return {};
}

void Runtime::upload(loop::Engine& engine, const char* bytes, const Chunk& target, Done done) {
  engine.service<StagingPool>().acquireWithFence(
      target, {Staging::Kind::kPinned, target.place, target.length, kBriefUser},
      [&engine, bytes, &target, done = std::move(done)](const Error& error, Lease staging) {
        if (error) return done(error);
        std::memcpy(staging->host, bytes, target.length);
        char* view = staging->view;
        engine.service<Copier>().scatter(target, view, holding(std::move(staging), done));
      });
}

template <class T>
Error Runtime::borrow(int device, Spares<T>& spares,
                      Error (Runtime::*make)(int, std::unique_ptr<T>&),
                      std::shared_ptr<T>& borrowed) {
  std::unique_ptr<T> object;
  {
    const std::lock_guard lock(mutex_);
    if (auto& list = spares[device]; !list.empty()) {
      object = std::move(list.back());
      list.pop_back();
    }
  }
  if (Error error = object ? Error() : (this->*make)(device, object)) return error;
  borrowed.reset(object.release(), [this, device, &spares](T* returned) {
    const std::lock_guard lock(mutex_);
    spares[device].emplace_back(returned);
  });
  return {};
}

Error Runtime::borrowEvent(int device, std::shared_ptr<Event>& event) {
  return borrow(device, events_, &Runtime::makeEvent, event);
}

Error Runtime::borrowQueue(int device, std::shared_ptr<Queue>& queue) {
  return borrow(device, queues_, &Runtime::makeQueue, queue);
}

// Loading a kernel makes all later work on the device wait for all earlier work. So the batch
// kernel's first use is put off while a stream may be stalled.
bool Runtime::readyForBatches(int device) {
  if (!hasBatches()) return false;
  const std::lock_guard lock(devicesMutex_);
  auto& [loaded, mark, waker] = devices_[device];
  if (loaded) return true;
  auto until = loop::Clock::now();
  if (!mark) {
    loaded = borrowEvent(device, mark) || mark->recordWholeDevice();
    until = loop::Clock::now() + tuning::kIdleDeviceWait;
  }
  while (!loaded) {
    bool passed = false;
    loaded = mark->query(passed) || passed;
    if (loop::Clock::now() >= until) break;
  }
  return loaded;
}

Error Runtime::adopt(os::Fd& descriptor, const std::function<Error(int*)>& make) {
  Error error;
  descriptor = os::Fd::open([&] {
    int made = -1;
    error = make(&made);
    if (!error) fcntl(made, F_SETFD, FD_CLOEXEC);
    return error ? -1 : made;
  });
  return error;
}

void Runtime::wake(int device) {
  const std::lock_guard lock(devicesMutex_);
  std::shared_ptr<Queue>& waker = devices_[device].waker;
  if (!waker && borrowQueue(device, waker)) return;
  // A stream that fills up blocks its caller.
  if (bool idle = false; !waker->query(idle) && idle) (void)waker->nudge();
}

}  // namespace tensorpipe::gpu
