#pragma once

#include <cuda_runtime.h>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/device.h>

namespace tensorpipe {

// Device, managed or pinned memory. It is copied after the work that was on `stream` when it was
// passed to write or read, and the callback comes after the copy.
struct TP_API CudaBuffer {
  void* ptr = nullptr;
  cudaStream_t stream = nullptr;

  // Index 0 if CUDA does not know the pointer.
  Device getDevice() const;
  DeviceMemory deviceMemory() const;
};

}  // namespace tensorpipe
