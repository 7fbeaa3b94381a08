#include <tools/support/memory.h>

#include <unistd.h>

#include <charconv>
#include <cstdlib>

#include <tensorpipe/tensorpipe.h>
#include <tools/support/gpu_vendor.h>
#include <tools/support/program.h>
#include <tools/support/sizes.h>

namespace tensorpipe::tools {
namespace {

class HostMemory final : public Memory {
 public:
  HostMemory(size_t length, const std::string& kind) {
    const size_t page = sysconf(_SC_PAGESIZE);
    void* start = nullptr;
    if (kind == "shared") {
      if (Error error = share::Memory::allocate(length, shared_)) fail(error.what());
      start = shared_.data();
    } else {
      // Linux may promise more than it has, and kill the process when that is touched.
      if (length / page > static_cast<size_t>(sysconf(_SC_PHYS_PAGES)) ||
          posix_memalign(&start, page, length) != 0) {
        fail("this machine cannot provide ", formatSize(length), " of memory");
      }
      plain_.reset(start);
    }
    bytes_ = Bytes(static_cast<unsigned char*>(start), length);
#if TENSORPIPE_HAS_IBV_TRANSPORT
    if (kind == "registered") registered_.emplace(start, length);
#endif
  }

  Buffer at(size_t offset) override {
    return CpuBuffer{bytes_.data() + offset};
  }
  void write(const std::function<void(Bytes)>& produce) override {
    produce(bytes_);
  }
  void read(const std::function<void(Bytes)>& consume) override {
    consume(bytes_);
  }

 private:
  std::unique_ptr<void, void (*)(void*)> plain_{nullptr, &std::free};
  share::Memory shared_;
#if TENSORPIPE_HAS_IBV_TRANSPORT
  std::optional<channel::rdma::RegisteredMemory> registered_;
#endif
  Bytes bytes_;
};

}  // namespace

Device parseDevice(const std::string& text) {
  const std::string word = asKeyword(text);
  const size_t colon = word.find(':');
  Device device(word.substr(0, colon), 0);
  bool valid = device.type == kCpuDeviceType || device.type == kCudaDeviceType ||
               device.type == kHipDeviceType;
  if (colon != word.npos) {
    const char* const end = word.data() + word.size();
    const auto [rest, error] = std::from_chars(word.data() + colon + 1, end, device.index);
    valid = valid && error == std::errc() && rest == end && device.index >= 0;
  }
  if (!valid) fail(inQuotes(text), " is not a device: try cpu, cuda, cuda:1 or hip");
  return device;
}

bool isHostKind(const std::string& kind) {
  return kind == "shared" || kind == "registered";
}

std::unique_ptr<Memory> allocate(const Device& device, size_t bytes, const std::string& kind) {
  if (device.type == kCpuDeviceType) return std::make_unique<HostMemory>(bytes, kind);
  return gpuVendor(device.type).allocate(device.index, bytes, isHostKind(kind) ? "plain" : kind);
}

}  // namespace tensorpipe::tools
