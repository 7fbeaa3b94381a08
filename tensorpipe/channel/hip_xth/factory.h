#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::hip_xth {

// Copies HIP tensors from GPU to GPU within one process.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::hip_xth
