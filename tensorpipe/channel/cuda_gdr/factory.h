#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe::channel::cuda_gdr {

// Moves tensors from GPU to GPU by RDMA read. Each GPU uses the nearest RDMA device, or the one
// named at its index.
TP_API std::shared_ptr<Context> create(
    optional<std::vector<std::string>> gpuIdxToNicName = nullopt);

}  // namespace tensorpipe::channel::cuda_gdr
