// Where the tensors live: on the host or, with COMPARE_CUDA, on the current GPU.
#pragma once

#ifdef COMPARE_CUDA
#include <cuda_runtime_api.h>
#endif

#include <cstring>
#include <memory>

#include "harness.h"

namespace compare::device {

#ifdef COMPARE_CUDA

constexpr bool kIsGpu = true;

inline void require(cudaError_t status) {
  if (status != cudaSuccess) fail(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Made on first use, since a child cannot use CUDA if its parent did before the fork.
inline cudaStream_t stream() {
  static const cudaStream_t kStream = [] {
    cudaStream_t made = nullptr;
    require(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
    return made;
  }();
  return kStream;
}

using Memory = std::unique_ptr<char, decltype(&cudaFree)>;

inline Memory allocate(size_t size) {
  void* address = nullptr;
  require(cudaMalloc(&address, size));
  return {static_cast<char*>(address), cudaFree};
}

// A source on the host may be reused at once. The target is complete after `finishCopies`.
inline void copy(char* target, const char* source, size_t size) {
  require(cudaMemcpyAsync(target, source, size, cudaMemcpyDefault, stream()));
}

inline void finishCopies() {
  require(cudaStreamSynchronize(stream()));
}

#else

constexpr bool kIsGpu = false;

using Memory = std::unique_ptr<char[]>;

inline Memory allocate(size_t size) {
  return std::make_unique<char[]>(size);
}
inline void copy(char* target, const char* source, size_t size) {
  std::memcpy(target, source, size);
}
inline void finishCopies() {}

#endif

}  // namespace compare::device
