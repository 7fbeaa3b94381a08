#include <tensorpipe/channel/cuda_gdr/factory.h>

#include <tensorpipe/channel/rdma/gpu_direct.h>

namespace tensorpipe::channel::cuda_gdr {

std::shared_ptr<Context> create(optional<std::vector<std::string>> gpuIdxToNicName) {
  return rdma::createGpuDirect(gpu::cudaRuntime(), std::move(gpuIdxToNicName));
}

}  // namespace tensorpipe::channel::cuda_gdr
