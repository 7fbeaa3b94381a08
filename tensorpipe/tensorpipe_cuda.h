// CUDA buffers and channels, in the target tensorpipe_cuda.
#pragma once

#include <tensorpipe/config_cuda.h>

#include <tensorpipe/channel/cuda_basic/factory.h>
#include <tensorpipe/channel/cuda_xth/factory.h>
#include <tensorpipe/common/cuda_buffer.h>
#include <tensorpipe/core/context.h>

#if TENSORPIPE_HAS_CUDA_GDR_CHANNEL
#include <tensorpipe/channel/cuda_gdr/factory.h>
#endif

#if TENSORPIPE_HAS_CUDA_IPC_CHANNEL
#include <tensorpipe/channel/cuda_ipc/factory.h>
#endif

namespace tensorpipe::detail {

TP_API void registerCudaBackends(Context& context);

// Including this header is what gives makeContext the CUDA channels.
inline const bool kCudaBackendsAdded = addDefaultBackends(registerCudaBackends);

}  // namespace tensorpipe::detail
