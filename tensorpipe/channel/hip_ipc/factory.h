#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::hip_ipc {

// Copies HIP tensors from GPU to GPU between two processes on one host.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::hip_ipc
