#include <tensorpipe/tensorpipe_hip.h>

#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/gpu/shareable.h>

namespace tensorpipe {

[[maybe_unused]] static const bool kShareable = gpu::offerShareableMemory(
    "hip", gpu::hipRuntime, [](void* data) -> Buffer { return HipBuffer{data}; });

Device HipBuffer::getDevice() const {
  return gpu::hipRuntime().deviceOf(ptr);
}

DeviceMemory HipBuffer::deviceMemory() const {
  return {&gpu::hipRuntime(), ptr, stream};
}

std::shared_ptr<channel::Context> channel::hip_basic::create(std::shared_ptr<Context> cpuContext) {
  return gpu::createBasicChannel(gpu::hipRuntime(), std::move(cpuContext));
}

std::shared_ptr<channel::Context> channel::hip_xth::create() {
  return gpu::createXthChannel(gpu::hipRuntime());
}

#if TENSORPIPE_HAS_HIP_IPC_CHANNEL
std::shared_ptr<channel::Context> channel::hip_ipc::create() {
  return gpu::createIpcChannel(gpu::hipRuntime());
}
#endif

void detail::registerHipBackends(Context& context) {
  context.registerChannel(1000, "hip_basic", gpu::createBasicChannel(kHipDeviceType));
#if TENSORPIPE_HAS_HIP_GDR_CHANNEL
  context.registerChannel(1100, "hip_gdr", channel::hip_gdr::create());
#endif
#if TENSORPIPE_HAS_HIP_IPC_CHANNEL
  context.registerChannel(1200, "hip_ipc", channel::hip_ipc::create());
#endif
  context.registerChannel(1300, "hip_xth", channel::hip_xth::create());
}

}  // namespace tensorpipe
