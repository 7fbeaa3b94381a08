// The whole CPU API. GPU buffers and channels are in tensorpipe_cuda.h and tensorpipe_hip.h.
#pragma once

#include <tensorpipe/config.h>

#include <tensorpipe/channel/basic/factory.h>
#include <tensorpipe/channel/context.h>
#include <tensorpipe/channel/error.h>
#include <tensorpipe/channel/mpt/factory.h>
#include <tensorpipe/channel/xth/factory.h>
#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/cpu_buffer.h>
#include <tensorpipe/core/context.h>
#include <tensorpipe/core/error.h>
#include <tensorpipe/core/lending.h>
#include <tensorpipe/core/listener.h>
#include <tensorpipe/core/message.h>
#include <tensorpipe/core/pipe.h>
#include <tensorpipe/share/lease.h>
#include <tensorpipe/share/memory.h>
#include <tensorpipe/share/view.h>
#include <tensorpipe/trace/activity.h>
#include <tensorpipe/trace/recording.h>
#include <tensorpipe/transport/context.h>
#include <tensorpipe/transport/error.h>
#include <tensorpipe/transport/uv/error.h>
#include <tensorpipe/transport/uv/factory.h>
#include <tensorpipe/transport/uv/utility.h>

#if TENSORPIPE_HAS_SHM_TRANSPORT
#include <tensorpipe/transport/shm/factory.h>
#endif

#if TENSORPIPE_HAS_IBV_TRANSPORT
#include <tensorpipe/channel/rdma/factory.h>
#include <tensorpipe/transport/ibv/error.h>
#include <tensorpipe/transport/ibv/factory.h>
#include <tensorpipe/transport/ibv/utility.h>
#endif

#if TENSORPIPE_HAS_CMA_CHANNEL
#include <tensorpipe/channel/cma/factory.h>
#endif
