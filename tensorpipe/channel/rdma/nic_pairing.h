#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tensorpipe::channel::rdma {

// Of `nics`, which is not empty, the one that shares the longest PCI path with a GPU, or else its
// NUMA node. GPUs that have several such take turns. `sysfs` is where sysfs is mounted.
std::string nearestNic(const std::filesystem::path& sysfs, const std::string& gpuBusId,
                       const std::vector<std::string>& nics);

}  // namespace tensorpipe::channel::rdma
