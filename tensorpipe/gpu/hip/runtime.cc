#include <unistd.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/vendor/common_runtime.h>

namespace tensorpipe::gpu::for_hip {
namespace {

#ifdef __HIP_PLATFORM_NVIDIA__
constexpr const char* kDriverFile = "/dev/nvidiactl";
constexpr const char* kVisibleDevices[] = {"CUDA_VISIBLE_DEVICES"};
constexpr unsigned kHostMemory = CU_MEMORYTYPE_HOST;
#else
constexpr const char* kDriverFile = "/dev/kfd";
constexpr const char* kVisibleDevices[] = {"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"};
constexpr unsigned kHostMemory = hipMemoryTypeHost;
#endif
// Under WSL, both vendors' GPUs are behind this.
constexpr const char* kWindowsDriverFile = "/dev/dxg";

hipDeviceptr_t addressOf(const void* pointer) {
  return reinterpret_cast<hipDeviceptr_t>(const_cast<void*>(pointer));
}

Error unsupported(const char* what) {
  return describe<RouteError>("the library does not use HIP's ", what);
}

class HipRuntime final : public CommonRuntime {
 public:
  std::string problem() override {
    if (!hasDriver()) return concat("there is no GPU driver that this user may use: ", kDriverFile);
    for (const char* variable : kVisibleDevices) {
      if (std::string hidden = hiddenBy(variable); !hidden.empty()) return hidden;
    }
    return {};
  }

  bool hasDriver() override {
    return access(kDriverFile, R_OK | W_OK) == 0 || access(kWindowsDriverFile, R_OK | W_OK) == 0;
  }

  std::string ipcVersion() override {
    static const int kVersion = [] {
      int version = 0;
      return TP_GPU_CALL(RuntimeGetVersion, &version) ? 0 : version;
    }();
    return "HIP " + std::to_string(kVersion);
  }

  Error uuid(int device, std::string& uuid) override {
    hipDevice_t handle{};
    hipUUID bytes{};
    if (Error error = TP_GPU_CALL(DeviceGet, &handle, device)) return error;
    if (Error error = TP_GPU_CALL(DeviceGetUuid, &bytes, handle)) return error;
    uuid.assign(bytes.bytes, sizeof bytes.bytes);
    // Cards without a serial number all have the same one.
    std::string busId;
    if (!pciBusId(device, busId)) uuid += busId;
    return {};
  }

  // HIP does not say which device memory has a handle: exportHandle finds out.
  Error inspect(const void* pointer, Memory& memory) override {
    unsigned type = 0;
    unsigned managed = 0;
    memory = {};
    // On AMD the attributes cut the size to 32 bits, and read through a pointer that is unknown.
    size_t size = 0;
#ifndef __HIP_PLATFORM_NVIDIA__
    hipDeviceptr_t base{};
    if (TP_GPU_CALL(MemGetAddressRange, &base, &size, addressOf(pointer))) {
      return unknownPointer(pointer);
    }
#endif
    hipPointer_attribute names[] = {
        HIP_POINTER_ATTRIBUTE_MEMORY_TYPE,      HIP_POINTER_ATTRIBUTE_IS_MANAGED,
        HIP_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   HIP_POINTER_ATTRIBUTE_BUFFER_ID,
        HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, HIP_POINTER_ATTRIBUTE_RANGE_SIZE};
    void* values[] = {&type,
                      &managed,
                      &memory.device,
                      &memory.id,
                      &memory.allocation.base,
                      &memory.allocation.size};
    const Error error =
        TP_GPU_CALL(DrvPointerGetAttributes, std::size(names), names, values, addressOf(pointer));
    memory.allocation.size = std::max(memory.allocation.size, size);
    if (error || memory.device < -1 || !memory.allocation.holds(pointer, 1)) {
      memory = {};
      return unknownPointer(pointer);
    }
    if (type == kHostMemory) memory.kind = Memory::Kind::kPinned;
    if (managed != 0) memory.kind = Memory::Kind::kManaged;
    memory.device = std::max(memory.device, 0);
    memory.block = memory.allocation;
    return {};
  }

  int deviceOfStream([[maybe_unused]] void* stream, int fallback) override {
#ifndef __HIP_PLATFORM_NVIDIA__
    if (stream != nullptr && stream != hipStreamPerThread) {
      const int device = hipGetStreamDeviceId(static_cast<hipStream_t>(stream));
      if (device >= 0) return device;
    }
#endif
    return fallback;
  }

  Error createShareable(int, size_t, Range&, os::Fd&) override {
    return unsupported("virtual memory calls");
  }

  Error importShareable(int, const os::Fd&, size_t, Range&) override {
    return unsupported("virtual memory calls");
  }

  void unmapShareable(int, Range) override {}

  Error exportDmaBuf(int, Range, os::Fd&) override {
    return unsupported("dma-buf export");
  }

  Error prepareForRdma(const Memory&) override {
    return {};
  }
};

}  // namespace

OnDevice::OnDevice(int device) {
  error_ = TP_GPU_CALL(GetDevice, &previous_);
  if (!error_) error_ = TP_GPU_CALL(SetDevice, device);
#ifndef __HIP_PLATFORM_NVIDIA__
  if (!error_) TP_GPU_CALL(ThreadExchangeStreamCaptureMode, &mode_);
#endif
}

OnDevice::~OnDevice() {
  if (error_) return;
#ifndef __HIP_PLATFORM_NVIDIA__
  TP_GPU_CALL(ThreadExchangeStreamCaptureMode, &mode_);
#endif
  TP_GPU_CALL(SetDevice, previous_);
}

Error recordWholeDevice(int /*device*/, hipEvent_t /*event*/) {
  return describe<RouteError>("HIP has no event for a whole device");
}

}  // namespace tensorpipe::gpu::for_hip

tensorpipe::gpu::Runtime& tensorpipe::gpu::hipRuntime() {
  static auto* const kRuntime = new for_hip::HipRuntime;
  return *kRuntime;
}
