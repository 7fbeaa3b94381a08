// All that the library asks of CUDA or HIP. Every other GPU file is written over this.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include <tensorpipe/common/chunk.h>
#include <tensorpipe/os/fd.h>

namespace tensorpipe::gpu {

struct Range {
  char* base = nullptr;
  size_t size = 0;

  bool holds(const void* pointer, size_t length) const {
    const size_t offset = reinterpret_cast<uintptr_t>(pointer) - reinterpret_cast<uintptr_t>(base);
    return offset < size && length <= size - offset;
  }
};

// What a pointer points into.
struct Memory {
  enum class Kind {
    // From cudaMalloc or hipMalloc: the only kind that has an IpcHandle.
    kPlain,
    // Device memory from the virtual memory or the stream-ordered allocator.
    kPooled,
    kManaged,
    kPinned,
  };

  Kind kind = Kind::kPlain;
  int device = 0;
  // Never used again in this process, even when the address is.
  uint64_t id = 0;
  Range allocation;
  // The memory around the pointer that is sure to be of this kind and device. Small allocations
  // share a block, and a pooled allocation may span several.
  Range block;
};

using IpcHandle = std::array<uint8_t, 64>;

struct Copy {
  void* target;
  const void* source;
  size_t length;
};

// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  virtual Error record(void* stream) = 0;
  // After all work on the event's device. Some runtimes cannot.
  virtual Error recordWholeDevice() = 0;
  virtual Error query(bool& passed) = 0;
};

// A stream of the library's own. Nothing on it ever waits for the application's streams.
class Queue {
 public:
  virtual ~Queue() = default;

  // Starts the copies, one call each, between the host and memory that its device can address.
  virtual Error copyEach(std::span<const Copy> copies) = 0;
  // The same between any two places of this process.
  virtual Error copyAcross(std::span<const Copy> copies) { return copyEach(copies); }
  // Starts at most tuning::kCopiesPerLaunch copies in one launch. The queue must be idle, and its
  // device able to address both ends of each.
  virtual Error copyBatch(std::span<const Copy> copies) = 0;
  // Starts work on the device that touches nobody's memory.
  virtual Error nudge() = 0;
  virtual Error query(bool& idle) = 0;
};

// Any thread may call it. No call changes the thread's current device, and only those that take a
// device make a GPU context, on that device. A failure is a RouteError unless stated.
class TP_API Runtime : public Accelerator {
 public:
  // Why no GPU can be used, and what to change. It does not start the driver.
  virtual std::string problem() = 0;
  virtual bool hasDriver() = 0;

  // Equal in two processes whose IpcHandles are compatible.
  virtual std::string ipcVersion() = 0;
  // Whether its queues have copyBatch.
  virtual bool hasBatches() = 0;
  // Zero if the driver does not start.
  virtual int deviceCount() = 0;
  // The same in every process, whatever the GPU's index there.
  virtual Error uuid(int device, std::string& uuid) = 0;
  // Such as "0000:3b:00.0", in lower case.
  virtual Error pciBusId(int device, std::string& busId) = 0;
  virtual bool canReach(int device, int other) = 0;
  // Makes copies between the two direct, if they can be.
  virtual void enablePeerAccess(int device, int other) = 0;

  // A LogicError if the runtime does not know the pointer.
  virtual Error inspect(const void* pointer, Memory& memory) = 0;

  virtual Error makeEvent(int device, std::unique_ptr<Event>& event) = 0;
  virtual Error makeQueue(int device, std::unique_ptr<Queue>& queue) = 0;
  // `fallback` for the default streams.
  virtual int deviceOfStream(void* stream, int fallback) = 0;
  // These two block.
  virtual Error synchronizeStream(int device, void* stream) = 0;
  virtual Error synchronizeDevice(int device) = 0;
  virtual size_t freeMemory(int device) = 0;

  // deallocate, unpin and closeHandle wait for all work on the device, and hold up the GPU calls
  // of every other thread meanwhile. Leave them to a Reclaimer.

  virtual Error allocate(int device, size_t size, char*& memory) = 0;
  virtual void deallocate(int device, char* memory) = 0;

  // `view` is the address of the host memory for the device's copies.
  virtual Error pin(int device, Range host, char*& view) = 0;
  virtual void unpin(int device, Range host) = 0;

  // Plain memory, for another process on this host. `mapped` is the whole allocation.
  virtual Error exportHandle(const Memory& memory, IpcHandle& handle) = 0;
  virtual Error openHandle(int device, const IpcHandle& handle, Range& mapped) = 0;
  virtual void closeHandle(int device, Range mapped) = 0;

  // Device memory that lives for as long as any process has it mapped or holds its descriptor.
  // The size is rounded up, and the importer must pass the rounded one.
  virtual Error createShareable(int device, size_t size, Range& mapped, os::Fd& descriptor) = 0;
  virtual Error importShareable(int device, const os::Fd& descriptor, size_t size,
                                Range& mapped) = 0;
  virtual void unmapShareable(int device, Range mapped) = 0;

  // For a network card. `range` is device memory, aligned to host pages.
  virtual Error exportDmaBuf(int device, Range range, os::Fd& descriptor) = 0;
  // Has the runtime finish its own copies to this memory before it reports them done, which a
  // network card's access needs.
  virtual Error prepareForRdma(const Memory& memory) = 0;

  // Accelerator, written once over the calls above.
  Error locate(const void* pointer, size_t length, Region& region) final;
  Error record(std::span<const Stream> streams, std::shared_ptr<Fence>& fence) final;
  void upload(loop::Engine& engine, const char* bytes, const Chunk& target, Done done) final;

  // Index 0 for a pointer that it does not know.
  Device deviceOf(const void* pointer);

  // Events and queues are slow to make and to destroy, so they go back to the runtime when
  // dropped.
  Error borrowEvent(int device, std::shared_ptr<Event>& event);
  Error borrowQueue(int device, std::shared_ptr<Queue>& queue);

  // Whether copyBatch can be used without holding up the application's streams.
  bool readyForBatches(int device);
  // Has a GPU that two processes share start to switch to this one, which takes 135 us, while the
  // copy that will need it is still being prepared.
  void wake(int device);

 protected:
  // For the runtimes' libraries, to which os::Fd is not exported. `make` gives a new descriptor.
  static Error adopt(os::Fd& descriptor, const std::function<Error(int*)>& make);

 private:
  struct DeviceState {
    bool kernelLoaded = false;
    std::shared_ptr<Event> mark;
    std::shared_ptr<Queue> waker;
  };

  template <class T>
  using Spares = std::map<int, std::vector<std::unique_ptr<T>>>;

  template <class T>
  Error borrow(int device, Spares<T>& spares, Error (Runtime::*make)(int, std::unique_ptr<T>&),
               std::shared_ptr<T>& borrowed);

  std::mutex mutex_;
  Spares<Event> events_;
  Spares<Queue> queues_;
  std::mutex devicesMutex_;
  std::map<int, DeviceState> devices_;
};

// Every accelerator is a Runtime. `place` is not the host.
inline Runtime& runtimeOf(const Place& place) {
  return static_cast<Runtime&>(*place.accelerator);
}

// In the targets tensorpipe_cuda and tensorpipe_hip.
TP_API Runtime& cudaRuntime();
TP_API Runtime& hipRuntime();

}  // namespace tensorpipe::gpu
