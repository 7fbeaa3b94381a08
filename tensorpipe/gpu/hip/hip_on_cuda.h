// Include before <hip/hip_runtime_api.h> to build HIP 5.2's NVIDIA platform with CUDA 12 or 13.
// Declares what CUDA has removed. Nothing is defined, so a wrapper that needs it fails to link.
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#if CUDART_VERSION >= 12000
cudaError_t cudaBindTexture(...);
cudaError_t cudaBindTexture2D(...);
cudaError_t cudaGetTextureAlignmentOffset(...);
#endif

#if CUDART_VERSION >= 13000
cudaError_t cudaMemPrefetchAsync(const void*, size_t, int, cudaStream_t);
cudaError_t cudaMemAdvise(const void*, size_t, cudaMemoryAdvise, int);
cudaError_t cudaLaunchCooperativeKernelMultiDevice(...);
CUresult cuCtxCreate(CUcontext*, unsigned, CUdevice);
#define cudaDevAttrCooperativeMultiDeviceLaunch cudaDevAttrReserved96
// hipGetDeviceProperties reports these removed fields as zero.
struct hipCompatDeviceProp : cudaDeviceProp {
  int clockRate = 0, memoryClockRate = 0, computeMode = 0;
  int cooperativeMultiDeviceLaunch = 0, kernelExecTimeoutEnabled = 0;
};
#define cudaDeviceProp hipCompatDeviceProp
#endif

// HIP 5 offers these to nvcc only.
#include <hip/hip_runtime_api.h>
#if HIP_VERSION_MAJOR < 6 && !defined(__CUDACC__)
#define hipStreamIsCapturing(...) hipCUDAErrorTohipError(cudaStreamIsCapturing(__VA_ARGS__))
#define hipStreamBeginCapture(...) hipCUDAErrorTohipError(cudaStreamBeginCapture(__VA_ARGS__))
#define hipStreamEndCapture(...) hipCUDAErrorTohipError(cudaStreamEndCapture(__VA_ARGS__))
#endif
