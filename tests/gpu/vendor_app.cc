// Compiled for CUDA and for HIP.
#include <thread>

#include <tensorpipe/gpu/vendor/vendor.h>
#include <tests/gpu/gpu.h>

#ifdef TP_FOR_HIP
#include <tensorpipe/tensorpipe_hip.h>
#else
#include <tensorpipe/tensorpipe_cuda.h>
#endif

#define MUST(name, ...) must(TP_GPU(name)(__VA_ARGS__), #name)

namespace tensorpipe::test::app {
namespace {

using gpu::TP_GPU_VENDOR::NativeStream;
using gpu::TP_GPU_VENDOR::Status;

void must(Status status, const char* call) {
  if (status != TP_GPU(Success)) giveUp(std::string(call) + ": " + TP_GPU(GetErrorString)(status));
}

NativeStream native(void* stream) {
  return static_cast<NativeStream>(stream);
}

NativeStream ownStream() {
  thread_local const NativeStream kStream = native(makeStream());
  return kStream;
}

std::shared_ptr<char> owned(void* memory, Status (*release)(void*)) {
  return {static_cast<char*>(memory), [release](char* freed) { must(release(freed), "freeing"); }};
}

std::shared_ptr<char> allocateVirtual(size_t bytes, int device) {
  gpu::Range range;
  os::Fd descriptor;
  if (Error error = runtime().createShareable(device, bytes, range, descriptor)) {
    skipBecause(error.what());
  }
  return {range.base, [=](char*) { runtime().unmapShareable(device, range); }};
}

}  // namespace

std::string deviceType() {
  return TP_GPU_PREFIX;
}

gpu::Runtime& runtime() {
  return gpu::TP_GPU(Runtime)();
}

void requireGpu() {
  if (const std::string problem = runtime().problem(); !problem.empty()) skipBecause(problem);
  if (runtime().deviceCount() == 0) skipBecause("this machine has no GPU");
}

std::shared_ptr<char> allocate(size_t bytes, Allocator allocator, int device) {
  if (device >= runtime().deviceCount()) skipBecause("this machine has too few GPUs");
  MUST(SetDevice, device);
  void* memory = nullptr;
  switch (allocator) {
    case Allocator::kPlain:
      MUST(Malloc, &memory, bytes);
      break;
    case Allocator::kVirtual:
      return allocateVirtual(bytes, device);
    case Allocator::kStreamOrdered:
      MUST(MallocAsync, &memory, bytes, ownStream());
      synchronize(ownStream());
      break;
    case Allocator::kManaged:
      MUST(MallocManaged, &memory, bytes, TP_GPU(MemAttachGlobal));
      break;
    case Allocator::kPinned:
#ifdef TP_FOR_HIP
      MUST(HostMalloc, &memory, bytes, 0);
      return owned(memory, hipHostFree);
#else
      MUST(MallocHost, &memory, bytes);
      return owned(memory, cudaFreeHost);
#endif
  }
  return owned(memory, TP_GPU(Free));
}

void* makeStream(int device) {
  MUST(SetDevice, device);
  NativeStream stream = nullptr;
  MUST(StreamCreateWithFlags, &stream, TP_GPU(StreamNonBlocking));
  return stream;
}

void synchronize(void* stream) {
  MUST(StreamSynchronize, native(stream));
}

void setOn(void* stream, char* memory, char value, size_t bytes) {
  MUST(MemsetAsync, memory, value, bytes, native(stream));
}

void copyOn(void* stream, char* target, const char* source, size_t bytes) {
  MUST(MemcpyAsync, target, source, bytes, TP_GPU(MemcpyDefault), native(stream));
}

void copyNow(char* target, const char* source, size_t bytes) {
  copyOn(ownStream(), target, source, bytes);
  synchronize(ownStream());
}

#ifdef TP_FOR_HIP

Buffer wrap(void* pointer, void* stream) {
  return HipBuffer{pointer, native(stream)};
}

// HIP's tests need no GPU compiler, so a callback stands in for the slow kernel.
void spinOn(void* stream, std::atomic<int>* open) {
  const auto spin = [](hipStream_t, hipError_t, void* flag) {
    while (*static_cast<std::atomic<int>*>(flag) == 0) std::this_thread::sleep_for(1ms);
  };
  MUST(StreamAddCallback, native(stream), spin, open, 0);
}

#else

Buffer wrap(void* pointer, void* stream) {
  return CudaBuffer{pointer, native(stream)};
}

// In spin.cu.
void launchSpin(cudaStream_t stream, void* open);

void spinOn(void* stream, std::atomic<int>* open) {
  launchSpin(native(stream), open);
  must(cudaGetLastError(), "the slow kernel");
}

#endif

}  // namespace tensorpipe::test::app
