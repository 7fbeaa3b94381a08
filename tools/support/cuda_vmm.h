#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <memory>

#include <tools/support/program.h>

namespace tensorpipe::tools {

// The driver is looked up rather than linked, so that the programs start without one.
#define CUDA_DRIVER(name) \
  reinterpret_cast<decltype(&(name))>(dlsym(dlopen("libcuda.so.1", RTLD_LAZY), #name))

// Virtual memory management, as PyTorch's expandable segments use it. The device has a context.
inline std::shared_ptr<void> allocateVmm(int device, size_t bytes) {
  const auto check = [](CUresult result) {
    if (result != CUDA_SUCCESS) fail("cannot allocate VMM memory: driver error ", result);
  };
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = device;
  size_t granule = 0;
  check(CUDA_DRIVER(cuMemGetAllocationGranularity)(&granule, &properties,
                                                   CU_MEM_ALLOC_GRANULARITY_MINIMUM));
  bytes = (bytes + granule - 1) / granule * granule;

  CUdeviceptr address = 0;
  check(CUDA_DRIVER(cuMemAddressReserve)(&address, bytes, 0, 0, 0));
  std::shared_ptr<void> memory(reinterpret_cast<void*>(address), [address, bytes](void*) {
    CUDA_DRIVER(cuMemUnmap)(address, bytes);
    CUDA_DRIVER(cuMemAddressFree)(address, bytes);
  });
  CUmemGenericAllocationHandle handle = 0;
  check(CUDA_DRIVER(cuMemCreate)(&handle, bytes, &properties, 0));
  const CUresult mapped = CUDA_DRIVER(cuMemMap)(address, bytes, 0, handle, 0);
  CUDA_DRIVER(cuMemRelease)(handle);
  check(mapped);
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(CUDA_DRIVER(cuMemSetAccess)(address, bytes, &access, 1));
  return memory;
}

#undef CUDA_DRIVER

}  // namespace tensorpipe::tools
