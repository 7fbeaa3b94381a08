#include <tensorpipe/transport/ibv/nic.h>

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <map>
#include <mutex>

#include <tensorpipe/os/per_process.h>

namespace tensorpipe::transport::ibv {
namespace {

struct OpenNics {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<Nic>> byName;
};

// The list ends with a null.
Error getDevices(Owned<ibv_device*>& devices) {
  if (Error error = loadVerbs()) return error;
  devices = Owned<ibv_device*>(verbs().getDeviceList(nullptr));
  if (devices) return {};
  if (errno != ENOSYS) return verbsError("ibv_get_device_list");
  return describe<IbvError>("there is no RDMA device: the kernel has not loaded ib_uverbs");
}

// How often this process has forked, or zero if that does registered memory no harm.
unsigned riskyForks() {
  static std::atomic<unsigned> forks{0};
  [[maybe_unused]] static const bool watching = [] {
    const bool harmless = verbs().isForkInitialized && verbs().isForkInitialized() != 0;
    // On both sides of the fork, for a registration that races with it.
    const auto count = [] { forks++; };
    return !harmless && pthread_atfork(count, count, nullptr) == 0;
  }();
  return forks;
}

}  // namespace

Error Nic::list(std::vector<std::string>& names) {
  Owned<ibv_device*> devices;
  if (Error error = getDevices(devices)) return error;
  for (ibv_device** device = devices.get(); *device; device++) names.emplace_back((*device)->name);
  std::sort(names.begin(), names.end());
  return {};
}

Error Nic::open(const std::string& name, std::shared_ptr<Nic>& nic) {
  auto& open = os::perProcess<OpenNics>();
  const std::lock_guard lock(open.mutex);
  nic = open.byName[name].lock();
  if (nic) return {};

  Owned<ibv_device*> devices;
  if (Error error = getDevices(devices)) return error;
  ibv_device** device = devices.get();
  while (*device && name != (*device)->name) device++;
  if (!*device) return describe<IbvError>("the device ", name, " is gone");

  auto fresh = std::make_shared<Nic>();
  fresh->name = name;
  if (Error error = adopt("ibv_open_device", verbs().openDevice(*device), fresh->context)) {
    return error;
  }
  const int result = verbs().queryDevice(fresh->context.get(), &fresh->limits);
  if (Error error = check("ibv_query_device", result)) return error;
  open.byName[name] = nic = std::move(fresh);
  return {};
}

Error Domain::create(const std::string& nicName, std::shared_ptr<Domain>& domain) {
  auto fresh = std::make_shared<Domain>();
  Error error = Nic::open(nicName, fresh->nic);
  if (!error) {
    error = adopt("ibv_alloc_pd", verbs().allocPd(fresh->nic->context.get()), fresh->handle);
  }
  if (!error) domain = std::move(fresh);
  return error;
}

Region::Region(std::shared_ptr<Domain> domain, iovec range)
    : domain_(std::move(domain)), range_(range), riskyForks_(riskyForks()) {}

Error Region::pin(unsigned access) {
  ibv_mr* region = verbs().regMr(domain_->handle.get(), range_.iov_base, range_.iov_len,
                                 static_cast<int>(access));
  return adopt("ibv_reg_mr", region, handle_);
}

Error Region::pinDmaBuf(const os::Fd& buffer, uint64_t offset, unsigned access) {
  if (!verbs().regDmabufMr) return describe<IbvError>("dma-buf needs rdma-core 34 or later");
  ibv_mr* region =
      verbs().regDmabufMr(domain_->handle.get(), offset, range_.iov_len, addressOf(range_.iov_base),
                          buffer.get(), static_cast<int>(access));
  return adopt("ibv_reg_dmabuf_mr", region, handle_);
}

bool Region::mayBeStale() const {
  return riskyForks_ != riskyForks();
}

Error PinnedBuffer::allocate(const std::shared_ptr<Domain>& domain, size_t size, unsigned access) {
  region_.reset();
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return systemError("mmap");
  pages_.reset(static_cast<char*>(pages), [size, generation = os::forkGeneration()](char* data) {
    if (generation == os::forkGeneration()) munmap(data, size);
  });
  if (madvise(pages, size, MADV_DONTFORK) != 0) return systemError("madvise");
  return region_.emplace(domain, pieceOf(pages, size)).pin(access);
}

}  // namespace tensorpipe::transport::ibv
