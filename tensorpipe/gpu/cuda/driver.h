#pragma once

#include <string>

#include <cuda.h>

#include <tensorpipe/common/error.h>

namespace tensorpipe::gpu::for_cuda {

// cuda.h turns some of these names into those of their current versions.
#define TP_CUDA_DRIVER_FUNCTIONS(X) \
  X(cuInit)                         \
  X(cuDriverGetVersion)             \
  X(cuGetErrorString)               \
  X(cuDeviceGet)                    \
  X(cuDeviceGetUuid)                \
  X(cuDevicePrimaryCtxRetain)       \
  X(cuCtxPushCurrent)               \
  X(cuCtxPopCurrent)                \
  X(cuCtxGetDevice)                 \
  X(cuStreamGetCtx)                 \
  X(cuPointerGetAttributes)         \
  X(cuPointerSetAttribute)          \
  X(cuMemGetAllocationGranularity)  \
  X(cuMemCreate)                    \
  X(cuMemRelease)                   \
  X(cuMemAddressReserve)            \
  X(cuMemAddressFree)               \
  X(cuMemMap)                       \
  X(cuMemUnmap)                     \
  X(cuMemSetAccess)                 \
  X(cuMemExportToShareableHandle)   \
  X(cuMemImportFromShareableHandle) \
  X(cuMemGetHandleForAddressRange)

// libcuda, loaded at run time so that one binary runs on machines without it.
struct Driver {
  // Loads it the first time, but does not start it.
  static const Driver& get();

  // Unless this is empty, no function may be called.
  std::string problem;

#define TP_DECLARE(name) decltype(&::name) name = nullptr;
  TP_CUDA_DRIVER_FUNCTIONS(TP_DECLARE)
#undef TP_DECLARE
  // Null before CUDA 12.5.
  CUresult (*recordContextEvent)(CUcontext, CUevent) = nullptr;

  Error check(CUresult result, const char* call) const;
};

#define TP_DRIVER_CALL(name, ...) Driver::get().check(Driver::get().name(__VA_ARGS__), #name)

}  // namespace tensorpipe::gpu::for_cuda
