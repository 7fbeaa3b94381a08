#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/mapping.h>
#include <tensorpipe/share/medium.h>

namespace tensorpipe::share {
namespace {

class HostRegion final : public Region {
 public:
  // A forked child keeps it: there it holds the application's tensors.
  explicit HostRegion(os::Mapping mapping) : mapping_(std::move(mapping)) {
    madvise(mapping_.data(), mapping_.size(), MADV_DOFORK);
  }

  char* data() const override { return mapping_.data(); }
  size_t size() const override { return mapping_.size(); }

  void discard(iovec range, iovec unused) override {
    static const auto kPage = static_cast<size_t>(getpagesize());
    const auto down = [&](size_t offset) { return offset / kPage * kPage; };
    const auto up = [&](size_t offset) { return down(offset + kPage - 1); };
    const size_t begin = std::max(down(offsetOf(range)), up(offsetOf(unused)));
    const size_t end =
        std::min(up(offsetOf(range) + range.iov_len), down(offsetOf(unused) + unused.iov_len));
    if (begin < end) madvise(data() + begin, end - begin, MADV_REMOVE);
  }

 private:
  size_t offsetOf(iovec range) const { return static_cast<char*>(range.iov_base) - data(); }

  os::Mapping mapping_;
};

class HostMedium final : public Medium {
 public:
  Error create(int device, size_t size, os::Fd& handle, std::shared_ptr<Region>& region) override {
    // The kernel would grant any size, and kill the process when the pages run out.
    struct sysinfo machine {};
    if (sysinfo(&machine) == 0 && size / machine.mem_unit > machine.totalram + machine.totalswap) {
      return makeError<SystemError>(concat("allocate ", size, " bytes"), ENOMEM);
    }
    if (Error error = os::createSharedMemory("tensorpipe-memory", size, handle)) return error;
    return open(device, handle, size, region);
  }

  Error open(int /*device*/, const os::Fd& handle, size_t size,
             std::shared_ptr<Region>& region) override {
    os::Mapping mapping;
    if (Error error = os::Mapping::map(handle, size, mapping)) return error;
    region = std::make_shared<HostRegion>(std::move(mapping));
    return {};
  }

  Buffer wrap(void* data) override { return CpuBuffer{data}; }
};

}  // namespace

Medium& hostMedium() {
  static auto* const kMedium = new HostMedium;
  return *kMedium;
}

}  // namespace tensorpipe::share
