#pragma once

#include <hip/hip_runtime_api.h>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/device.h>

namespace tensorpipe {

// HIP's counterpart of CudaBuffer, ordered by `stream` in the same way.
struct TP_API HipBuffer {
  void* ptr = nullptr;
  hipStream_t stream = nullptr;

  // Index 0 if HIP does not know the pointer.
  Device getDevice() const;
  DeviceMemory deviceMemory() const;
};

}  // namespace tensorpipe
