#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::hip_basic {

// Moves HIP tensors between any two places through pinned host memory: shared memory on one host,
// else `cpuContext`, a CPU channel that is not registered elsewhere.
TP_API std::shared_ptr<Context> create(std::shared_ptr<Context> cpuContext);

}  // namespace tensorpipe::channel::hip_basic
