#include <tensorpipe/channel/hip_gdr/factory.h>

#include <tensorpipe/channel/rdma/gpu_direct.h>

namespace tensorpipe::channel::hip_gdr {

std::shared_ptr<Context> create(optional<std::vector<std::string>> gpuIdxToNicName) {
  return rdma::createGpuDirect(gpu::hipRuntime(), std::move(gpuIdxToNicName));
}

}  // namespace tensorpipe::channel::hip_gdr
