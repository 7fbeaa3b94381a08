#pragma once

#include <memory>
#include <string>

#include <tools/support/backends.h>
#include <tools/support/memory.h>

namespace tensorpipe::tools {

// What the programs need of CUDA or HIP, whose headers cannot meet in one file.
struct GpuVendor {
  std::unique_ptr<Memory> (*allocate)(int device, size_t bytes, const std::string& kind);
  ChannelFactories channels;
};

GpuVendor cudaVendor();
GpuVendor hipVendor();

// Throws if the program was built without it.
const GpuVendor& gpuVendor(const std::string& deviceType);

}  // namespace tensorpipe::tools
