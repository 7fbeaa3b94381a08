#include <tensorpipe/channel/rdma/nic_pairing.h>

#include <algorithm>

#include <tensorpipe/common/text.h>

#include <tensorpipe/os/system.h>

namespace tensorpipe::channel::rdma {
namespace {

namespace fs = std::filesystem;

// Empty if it cannot be read.
std::string attribute(const fs::path& device, const char* name) {
  std::string value;
  os::contentsOf(device / name) >> value;
  return value;
}

// Greater is nearer. A virtual device has no place on the bus, and is farthest.
std::pair<ptrdiff_t, bool> nearness(const fs::path& gpu, const fs::path& nic) {
  std::error_code missing;
  const fs::path a = fs::canonical(gpu, missing);
  const fs::path b = fs::canonical(nic, missing);
  const auto shared = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first;
  const std::string node = attribute(gpu, "numa_node");
  return {std::distance(a.begin(), shared), !node.empty() && node == attribute(nic, "numa_node")};
}

// Its place among the machine's GPUs of the same model. A GPU's index would not do: under a
// scheduler, every process has GPU 0.
size_t rankOf(const fs::path& gpu) {
  const auto model = [](const fs::path& device) {
    return attribute(device, "vendor") + attribute(device, "device");
  };
  const std::string ours = model(gpu);
  size_t rank = 0;
  std::error_code error;
  for (fs::directory_iterator other(gpu.parent_path(), error), end; other != end;
       other.increment(error)) {
    if (other->path() < gpu && model(other->path()) == ours) rank++;
  }
  return rank;
}

}  // namespace

std::string nearestNic(const fs::path& sysfs, const std::string& gpuBusId,
                       const std::vector<std::string>& nics) {
  const fs::path gpu = sysfs / "bus/pci/devices" / lowerCase(gpuBusId);
  std::vector<std::string> nearest;
  std::pair<ptrdiff_t, bool> best{};
  for (const std::string& nic : nics) {
    const auto score = nearness(gpu, sysfs / "class/infiniband" / nic / "device");
    if (score > best) nearest.clear();
    best = std::max(best, score);
    if (score == best) nearest.push_back(nic);
  }
  return nearest[rankOf(gpu) % nearest.size()];
}

}  // namespace tensorpipe::channel::rdma
