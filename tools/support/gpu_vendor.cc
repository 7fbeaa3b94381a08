#include <tools/support/gpu_vendor.h>

#include <algorithm>

#include <tensorpipe/tensorpipe.h>
#include <tools/support/program.h>
#include <tools/support/sizes.h>

#ifdef TP_PROGRAM_CUDA
#include <tensorpipe/tensorpipe_cuda.h>
#include <tools/support/cuda_vmm.h>
#define GPU(name) cuda##name
#else
#include <tensorpipe/tensorpipe_hip.h>
#define GPU(name) hip##name
#endif

namespace tensorpipe::tools {
namespace {

#ifdef TP_PROGRAM_CUDA
using GpuBuffer = CudaBuffer;
constexpr const char* kRuntime = "cuda";
auto allocatePinned(void** start, size_t bytes) {
  return cudaMallocHost(start, bytes);
}
constexpr auto* freePinned = &cudaFreeHost;
#else
using GpuBuffer = HipBuffer;
constexpr const char* kRuntime = "hip";
auto allocatePinned(void** start, size_t bytes) {
  return hipHostMalloc(start, bytes, hipHostMallocDefault);
}
constexpr auto* freePinned = &hipHostFree;
#endif

class GpuMemory final : public Memory {
 public:
  GpuMemory(int device, size_t bytes, const std::string& kind) : device_(device), bytes_(bytes) {
    check(GPU(SetDevice)(device), "use");
    allocate(std::max<size_t>(bytes, 1), kind);
  }

  Buffer at(size_t offset) override {
    return GpuBuffer{static_cast<char*>(start_.get()) + offset, nullptr};
  }

  void write(const std::function<void(Bytes)>& produce) override {
    tools::allocate(Device(kCpuDeviceType, 0), bytes_)->write([&](Bytes host) {
      produce(host);
      copy(start_.get(), host.data());
    });
  }

  void read(const std::function<void(Bytes)>& consume) override {
    tools::allocate(Device(kCpuDeviceType, 0), bytes_)->write([&](Bytes host) {
      copy(host.data(), start_.get());
      consume(host);
    });
  }

 private:
  void allocate(size_t bytes, const std::string& kind) {
    const std::string action = concat("allocate ", formatSize(bytes), " on");
    void* start = nullptr;
    GPU(Error_t) (*release)(void*) = &GPU(Free);
    if (kind == "plain") {
      check(GPU(Malloc)(&start, bytes), action);
    } else if (kind == "async") {
      check(GPU(MallocAsync)(&start, bytes, GPU(Stream_t)()), action);
    } else if (kind == "managed") {
      check(GPU(MallocManaged)(&start, bytes), action);
    } else if (kind == "pinned") {
      check(allocatePinned(&start, bytes), action);
      release = freePinned;
#ifdef TP_PROGRAM_CUDA
    } else if (kind == "vmm") {
      check(cudaFree(nullptr), "make a context on");
      start_ = allocateVmm(device_, bytes);
      return;
#endif
    } else {
      fail("there is no ", inQuotes(kind), " memory for ", kRuntime);
    }
    start_.reset(start, [release](void* memory) { static_cast<void>(release(memory)); });
  }

  void copy(void* to, const void* from) {
    check(GPU(SetDevice)(device_), "use");
    if (bytes_ > 0) check(GPU(Memcpy)(to, from, bytes_, GPU(MemcpyDefault)), "copy to or from");
    check(GPU(DeviceSynchronize)(), "wait for");
  }

  void check(GPU(Error_t) result, const std::string& action) const {
    if (result == GPU(Success)) return;
    fail("cannot ", action, ' ', kRuntime, ':', device_, ": ", GPU(GetErrorString)(result));
  }

  int device_;
  size_t bytes_;
  std::shared_ptr<void> start_;
};

std::unique_ptr<Memory> allocateOnGpu(int device, size_t bytes, const std::string& kind) {
  return std::make_unique<GpuMemory>(device, bytes, kind);
}

}  // namespace

GpuVendor GPU(Vendor)() {
  ChannelFactories channels;
  const std::string prefix = kRuntime;
  channels[prefix + "_xth"] = [](bool) { return channel::GPU(_xth)::create(); };
  channels[prefix + "_basic"] = [](bool forced) {
    return channel::GPU(_basic)::create(forced ? channel::basic::createForced()
                                               : channel::basic::create());
  };
#if TENSORPIPE_HAS_CUDA_IPC_CHANNEL || TENSORPIPE_HAS_HIP_IPC_CHANNEL
  channels[prefix + "_ipc"] = [](bool) { return channel::GPU(_ipc)::create(); };
#endif
#if TENSORPIPE_HAS_CUDA_GDR_CHANNEL || TENSORPIPE_HAS_HIP_GDR_CHANNEL
  channels[prefix + "_gdr"] = [](bool) { return channel::GPU(_gdr)::create(); };
#endif
  return {&allocateOnGpu, channels};
}

}  // namespace tensorpipe::tools
