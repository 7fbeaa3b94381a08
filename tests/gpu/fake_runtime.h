// A GPU runtime made of host memory and threads, so that the GPU logic is tested without a GPU.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::test {

// Device memory is really shared between processes, and faults if the host touches it. Streams are
// asynchronous. A copy that a real GPU could not do aborts the process.
class FakeRuntime : public gpu::Runtime {
 public:
  struct Options {
    // The machine's GPUs that this process sees, by their number. GPUs 0 and 1 can reach each
    // other; the others can reach none.
    std::vector<int> visible = {0, 1, 2};
    size_t bytesPerDevice = size_t{16} << 30;
    // Lets the host, and so a software network card, touch device memory.
    bool hostCanTouch = false;
    std::string ipcVersion = "1";
    bool hasBatches = true;
  };

  // What the library has asked for, or holds now.
  struct Counters {
    std::atomic<size_t> launches{0};
    std::atomic<size_t> singleCopies{0};
    std::atomic<size_t> nudges{0};
    std::atomic<size_t> inspections{0};
    std::atomic<size_t> handlesOpened{0};
    std::atomic<size_t> openHandles{0};
    std::atomic<size_t> deviceBytes{0};
    std::atomic<size_t> pinnedBytes{0};
    // Calls that wait for the whole device, made while a stream had work.
    std::atomic<size_t> blockingCallsWhileBusy{0};
    // Bit N is set once device N has a context.
    std::atomic<unsigned> contexts{0};
  };

  // Set it before any other use in the process.
  Options options;
  Counters counters;

  // The application's side.
  virtual char* malloc(int device, size_t size,
                       gpu::Memory::Kind kind = gpu::Memory::Kind::kPlain) = 0;
  virtual void free(void* memory) = 0;
  // The null stream works too.
  virtual void* makeStream(int device) = 0;
  virtual void enqueue(void* stream, std::function<void()> work) = 0;
  virtual void synchronize(void* stream) = 0;
  // Where a test, or work on a stream, can touch the bytes of device memory.
  virtual char* bytesOf(const void* memory) = 0;
  // Makes the call of gpu::Runtime with this name fail, after `successes` more.
  virtual void failCall(const std::string& call, size_t successes = 0,
                        size_t failures = SIZE_MAX) = 0;
};

// Its device type is "cuda". A forked child gets a new one.
FakeRuntime& fakeRuntime();

struct FakeBuffer {
  void* ptr = nullptr;
  void* stream = nullptr;

  Device getDevice() const { return fakeRuntime().deviceOf(ptr); }
  DeviceMemory deviceMemory() const { return {&fakeRuntime(), ptr, stream}; }
};

}  // namespace tensorpipe::test
