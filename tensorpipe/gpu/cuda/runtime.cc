#include <atomic>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/cuda/driver.h>
#include <tensorpipe/gpu/vendor/common_runtime.h>

namespace tensorpipe::gpu::for_cuda {
namespace {

CUdeviceptr addressOf(const void* pointer) {
  return reinterpret_cast<CUdeviceptr>(pointer);
}

Error startDriver() {
  const std::string& problem = Driver::get().problem;
  return problem.empty() ? TP_DRIVER_CALL(cuInit, 0) : describe<RouteError>(problem);
}

Error primaryContext(int device, CUcontext& context) {
  static std::array<std::atomic<CUcontext>, 256> retained{};
  if (device < 0 || device >= std::ssize(retained)) return describe<LogicError>("no GPU ", device);
  std::atomic<CUcontext>& slot = retained[static_cast<size_t>(device)];
  context = slot.load(std::memory_order_acquire);
  if (context != nullptr) return {};
  CUdevice handle = 0;
  if (Error error = startDriver()) return error;
  if (Error error = TP_DRIVER_CALL(cuDeviceGet, &handle, device)) return error;
  if (Error error = TP_DRIVER_CALL(cuDevicePrimaryCtxRetain, &context, handle)) return error;
  slot.store(context, std::memory_order_release);
  return {};
}

CUmemAllocationProp shareableOn(int device) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  return properties;
}

// Takes the handle over: the mapping alone keeps the memory alive.
Error mapShareable(int device, CUmemGenericAllocationHandle handle, size_t size, Range& mapped) {
  const Driver& driver = Driver::get();
  CUdeviceptr base = 0;
  Error error = TP_DRIVER_CALL(cuMemAddressReserve, &base, size, 0, 0, 0);
  if (!error) {
    error = TP_DRIVER_CALL(cuMemMap, base, size, 0, handle, 0);
    if (!error) {
      const CUmemAccessDesc access{shareableOn(device).location,
                                   CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
      error = TP_DRIVER_CALL(cuMemSetAccess, base, size, &access, 1);
      if (error) driver.cuMemUnmap(base, size);
    }
    if (error) driver.cuMemAddressFree(base, size);
  }
  driver.cuMemRelease(handle);
  if (!error) mapped = {reinterpret_cast<char*>(base), size};
  return error;
}

class CudaRuntime final : public CommonRuntime {
 public:
  std::string problem() override {
    return hasDriver() ? hiddenBy("CUDA_VISIBLE_DEVICES") : Driver::get().problem;
  }

  bool hasDriver() override { return Driver::get().problem.empty(); }

  // Handles belong to the driver, of which a host has one.
  std::string ipcVersion() override { return "CUDA"; }

  Error uuid(int device, std::string& uuid) override {
    CUdevice handle = 0;
    CUuuid bytes{};
    if (Error error = startDriver()) return error;
    if (Error error = TP_DRIVER_CALL(cuDeviceGet, &handle, device)) return error;
    if (Error error = TP_DRIVER_CALL(cuDeviceGetUuid, &bytes, handle)) return error;
    uuid.assign(bytes.bytes, sizeof bytes.bytes);
    return {};
  }

  // This needs no context. Until the application has started the driver, there is no GPU memory.
  Error inspect(const void* pointer, Memory& memory) override {
    unsigned type = 0;
    unsigned managed = 0;
    unsigned hasHandle = 0;
    memory = {};
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                   CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                   CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                   CU_POINTER_ATTRIBUTE_BUFFER_ID,
                                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                   CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                                   CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                                   CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    void* values[] = {&type,
                      &managed,
                      &hasHandle,
                      &memory.device,
                      &memory.id,
                      &memory.allocation.base,
                      &memory.allocation.size,
                      &memory.block.base,
                      &memory.block.size};
    const Driver& driver = Driver::get();
    if (!driver.problem.empty() ||
        driver.cuPointerGetAttributes(std::size(names), names, values, addressOf(pointer)) !=
            CUDA_SUCCESS ||
        type == 0) {
      memory = {};
      return unknownPointer(pointer);
    }
    using enum Memory::Kind;
    if (managed != 0 || type == CU_MEMORYTYPE_HOST) {
      memory.kind = managed != 0 ? kManaged : kPinned;
      memory.device = std::max(memory.device, 0);
      memory.block = memory.allocation;
    } else {
      memory.kind = hasHandle != 0 ? kPlain : kPooled;
    }
    return {};
  }

  int deviceOfStream(void* handle, int fallback) override {
    const auto stream = static_cast<CUstream>(handle);
    if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD ||
        deviceCount() <= 1) {
      return fallback;
    }
    const Driver& driver = Driver::get();
    CUcontext context = nullptr;
    CUdevice device = fallback;
    if (driver.cuStreamGetCtx(stream, &context) == CUDA_SUCCESS &&
        driver.cuCtxPushCurrent(context) == CUDA_SUCCESS) {
      driver.cuCtxGetDevice(&device);
      driver.cuCtxPopCurrent(&context);
    }
    return device;
  }

  Error createShareable(int device, size_t size, Range& mapped, os::Fd& descriptor) override {
    return onDevice(device, [&] {
      const CUmemAllocationProp properties = shareableOn(device);
      size_t step = 0;
      Error error = TP_DRIVER_CALL(cuMemGetAllocationGranularity, &step, &properties,
                                   CU_MEM_ALLOC_GRANULARITY_RECOMMENDED);
      if (error) return error;
      size = (size + step - 1) / step * step;
      CUmemGenericAllocationHandle handle = 0;
      error = TP_DRIVER_CALL(cuMemCreate, &handle, size, &properties, 0);
      if (error) return error;
      error = adopt(descriptor, [&](int* made) {
        return TP_DRIVER_CALL(cuMemExportToShareableHandle, made, handle,
                              CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0);
      });
      if (!error) return mapShareable(device, handle, size, mapped);
      Driver::get().cuMemRelease(handle);
      return error;
    });
  }

  Error importShareable(int device, const os::Fd& descriptor, size_t size, Range& mapped) override {
    return onDevice(device, [&] {
      CUmemGenericAllocationHandle handle = 0;
      void* asPointer = reinterpret_cast<void*>(static_cast<intptr_t>(descriptor.get()));
      const Error error = TP_DRIVER_CALL(cuMemImportFromShareableHandle, &handle, asPointer,
                                         CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
      return error ? error : mapShareable(device, handle, size, mapped);
    });
  }

  void unmapShareable(int device, Range mapped) override {
    onDevice(device, [&] {
      const Error error = TP_DRIVER_CALL(cuMemUnmap, addressOf(mapped.base), mapped.size);
      return error ? error : TP_DRIVER_CALL(cuMemAddressFree, addressOf(mapped.base), mapped.size);
    });
  }

  Error exportDmaBuf(int device, Range range, os::Fd& descriptor) override {
    return onDevice(device, [&] {
      return adopt(descriptor, [&](int* made) {
        return TP_DRIVER_CALL(cuMemGetHandleForAddressRange, made, addressOf(range.base),
                              range.size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
      });
    });
  }

  Error prepareForRdma(const Memory& memory) override {
    // Other kinds do not have the attribute.
    if (memory.kind != Memory::Kind::kPlain) return {};
    const unsigned enabled = 1;
    return onDevice(memory.device, [&] {
      return TP_DRIVER_CALL(cuPointerSetAttribute, &enabled, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                            addressOf(memory.allocation.base));
    });
  }
};

}  // namespace

// Going back with cudaSetDevice would make a context on a device that nobody asked for.
OnDevice::OnDevice(int device) {
  CUcontext context = nullptr;
  error_ = primaryContext(device, context);
  if (!error_) error_ = TP_DRIVER_CALL(cuCtxPushCurrent, context);
  if (!error_) cudaThreadExchangeStreamCaptureMode(&mode_);
}

OnDevice::~OnDevice() {
  if (error_) return;
  cudaThreadExchangeStreamCaptureMode(&mode_);
  CUcontext context = nullptr;
  Driver::get().cuCtxPopCurrent(&context);
}

Error recordWholeDevice(int device, cudaEvent_t event) {
  if (Driver::get().recordContextEvent == nullptr) {
    return describe<RouteError>("this NVIDIA driver has no cuCtxRecordEvent");
  }
  CUcontext context = nullptr;
  const Error error = primaryContext(device, context);
  return error ? error : TP_DRIVER_CALL(recordContextEvent, context, event);
}

}  // namespace tensorpipe::gpu::for_cuda

tensorpipe::gpu::Runtime& tensorpipe::gpu::cudaRuntime() {
  static auto* const kRuntime = new for_cuda::CudaRuntime;
  return *kRuntime;
}
