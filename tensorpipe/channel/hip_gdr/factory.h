#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe::channel::hip_gdr {

// cuda_gdr for HipBuffer.
TP_API std::shared_ptr<Context> create(
    optional<std::vector<std::string>> gpuIdxToNicName = nullopt);

}  // namespace tensorpipe::channel::hip_gdr
