#include <cstring>
#include <thread>

#include <tests/gpu/fake_runtime.h>
#include <tests/gpu/gpu.h>

namespace tensorpipe::test::app {
namespace {

char* touchable(const char* pointer) {
  gpu::Memory memory;
  const bool known = !fakeRuntime().inspect(pointer, memory);
  return known ? fakeRuntime().bytesOf(pointer) : const_cast<char*>(pointer);
}

}  // namespace

std::string deviceType() {
  return kCudaDeviceType;
}

void requireGpu() {}

gpu::Runtime& runtime() {
  return fakeRuntime();
}

std::shared_ptr<char> allocate(size_t bytes, Allocator allocator, int device) {
  using enum gpu::Memory::Kind;
  constexpr gpu::Memory::Kind kKinds[] = {kPlain, kPooled, kPooled, kPinned, kManaged};
  return {fakeRuntime().malloc(device, bytes, kKinds[static_cast<int>(allocator)]),
          [](char* memory) { fakeRuntime().free(memory); }};
}

Buffer wrap(void* pointer, void* stream) {
  return FakeBuffer{pointer, stream};
}

void* makeStream(int device) {
  return fakeRuntime().makeStream(device);
}

void synchronize(void* stream) {
  fakeRuntime().synchronize(stream);
}

void setOn(void* stream, char* memory, char value, size_t bytes) {
  fakeRuntime().enqueue(stream, [=] { std::memset(touchable(memory), value, bytes); });
}

void copyOn(void* stream, char* target, const char* source, size_t bytes) {
  fakeRuntime().enqueue(stream, [=] { copyNow(target, source, bytes); });
}

void spinOn(void* stream, std::atomic<int>* open) {
  fakeRuntime().enqueue(stream, [open] {
    while (*open == 0) std::this_thread::sleep_for(1ms);
  });
}

void copyNow(char* target, const char* source, size_t bytes) {
  if (bytes > 0) std::memcpy(touchable(target), touchable(source), bytes);
}

}  // namespace tensorpipe::test::app
