// The GPU as an application uses it. Each test program links one: the fake, CUDA or HIP.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/gpu/runtime.h>
#include <tests/support/side.h>

namespace tensorpipe::test {

enum class Allocator { kPlain, kVirtual, kStreamOrdered, kPinned, kManaged };

namespace app {

// "cuda" or "hip". It alone may be called before a fork.
std::string deviceType();
// Skips the test on a machine that has no GPU.
void requireGpu();
gpu::Runtime& runtime();

std::shared_ptr<char> allocate(size_t bytes, Allocator allocator = Allocator::kPlain,
                               int device = 0);
Buffer wrap(void* pointer, void* stream);
void* makeStream(int device = 0);
void synchronize(void* stream);

// These return at once. The last keeps the stream busy until `*open` is set, in pinned memory.
void setOn(void* stream, char* memory, char value, size_t bytes);
void copyOn(void* stream, char* target, const char* source, size_t bytes);
void spinOn(void* stream, std::atomic<int>* open);

// Between the host and any memory, on a stream of its own.
void copyNow(char* target, const char* source, size_t bytes);

}  // namespace app

// Stalls a stream, as a collective does that waits for another rank.
class Stall {
 public:
  explicit Stall(void* stream);
  ~Stall();
  void release() { *open_ = 1; }

 private:
  void* stream_;
  std::atomic<int>* open_;
};

const Memory& gpuMemory(Allocator allocator = Allocator::kPlain, int device = 0);

// A tensor of one repeated byte.
struct Plain {
  Plain(size_t bytes, char value, const Memory& memory = gpuMemory());
  testing::AssertionResult holds(char value) const;

  const Memory& memory;
  size_t bytes;
  std::shared_ptr<char> data;
};

using Tensors = std::vector<std::pair<Buffer, size_t>>;
Message messageOf(const Tensors& tensors);
// One call of the callback API for a message of such buffers.
Completion startWrite(Pipe& pipe, const Tensors& tensors);
// Waits for the descriptor first.
Completion startRead(Pipe& pipe, const Tensors& tensors);

// What a route of this runtime, such as "ipc", has brought to this side.
uint64_t receivedBy(const Side& side, const std::string& route);

std::vector<Path> gpuPaths();
// One of them, such as "shm_ipc".
Path gpuPath(const std::string& name);

}  // namespace tensorpipe::test
