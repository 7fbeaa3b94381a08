#include <tensorpipe/tensorpipe_cuda.h>

#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/gpu/shareable.h>

namespace tensorpipe {

[[maybe_unused]] static const bool kShareable = gpu::offerShareableMemory(
    "cuda", gpu::cudaRuntime, [](void* data) -> Buffer { return CudaBuffer{data}; });

Device CudaBuffer::getDevice() const {
  return gpu::cudaRuntime().deviceOf(ptr);
}

DeviceMemory CudaBuffer::deviceMemory() const {
  return {&gpu::cudaRuntime(), ptr, stream};
}

std::shared_ptr<channel::Context> channel::cuda_basic::create(std::shared_ptr<Context> cpuContext) {
  return gpu::createBasicChannel(gpu::cudaRuntime(), std::move(cpuContext));
}

std::shared_ptr<channel::Context> channel::cuda_xth::create() {
  return gpu::createXthChannel(gpu::cudaRuntime());
}

#if TENSORPIPE_HAS_CUDA_IPC_CHANNEL
std::shared_ptr<channel::Context> channel::cuda_ipc::create() {
  return gpu::createIpcChannel(gpu::cudaRuntime());
}
#endif

void detail::registerCudaBackends(Context& context) {
  context.registerChannel(1000, "cuda_basic", gpu::createBasicChannel(kCudaDeviceType));
#if TENSORPIPE_HAS_CUDA_GDR_CHANNEL
  context.registerChannel(1100, "cuda_gdr", channel::cuda_gdr::create());
#endif
#if TENSORPIPE_HAS_CUDA_IPC_CHANNEL
  context.registerChannel(1200, "cuda_ipc", channel::cuda_ipc::create());
#endif
  context.registerChannel(1300, "cuda_xth", channel::cuda_xth::create());
}

}  // namespace tensorpipe
