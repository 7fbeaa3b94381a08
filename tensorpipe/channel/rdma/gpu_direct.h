#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::channel::rdma {

// cuda_gdr or hip_gdr, as the runtime is.
TP_API std::shared_ptr<Context> createGpuDirect(
    gpu::Runtime& runtime, std::optional<std::vector<std::string>> gpuIdxToNicName);

}  // namespace tensorpipe::channel::rdma
