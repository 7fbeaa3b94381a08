// HIP buffers and channels, in the target tensorpipe_hip.
#pragma once

#include <tensorpipe/config_hip.h>

#include <tensorpipe/channel/hip_basic/factory.h>
#include <tensorpipe/channel/hip_xth/factory.h>
#include <tensorpipe/common/hip_buffer.h>
#include <tensorpipe/core/context.h>

#if TENSORPIPE_HAS_HIP_GDR_CHANNEL
#include <tensorpipe/channel/hip_gdr/factory.h>
#endif

#if TENSORPIPE_HAS_HIP_IPC_CHANNEL
#include <tensorpipe/channel/hip_ipc/factory.h>
#endif

namespace tensorpipe::detail {

TP_API void registerHipBackends(Context& context);

// Including this header is what gives makeContext the HIP channels.
inline const bool kHipBackendsAdded = addDefaultBackends(registerHipBackends);

}  // namespace tensorpipe::detail
