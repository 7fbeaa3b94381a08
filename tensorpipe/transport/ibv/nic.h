// An open RDMA device, and memory that is registered with it. Any thread may use these.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/common/pieces.h>
#include <tensorpipe/transport/ibv/verbs.h>

namespace tensorpipe::transport::ibv {

// The process opens a device once, for as long as anything uses it.
struct Nic {
  static Error list(std::vector<std::string>& names);
  static Error open(const std::string& name, std::shared_ptr<Nic>& nic);

  std::string name;
  Owned<ibv_context> context;
  ibv_device_attr limits{};
};

// A key works only for the queue pairs of its own domain. A domain serves one peer, so no peer can
// guess its way into what another was given.
struct Domain {
  static Error create(const std::string& nicName, std::shared_ptr<Domain>& domain);

  std::shared_ptr<Nic> nic;
  Owned<ibv_pd> handle;
};

// Registered memory. Once it is destroyed, the device no longer touches that memory.
class Region {
 public:
  Region(std::shared_ptr<Domain> domain, iovec range);

  // One of these, once. `offset` is where the range starts in the dma-buf.
  Error pin(unsigned access);
  Error pinDmaBuf(const os::Fd& buffer, uint64_t offset, unsigned access);

  const iovec& range() const { return range_; }
  ibv_mr* handle() const { return handle_.get(); }

  // Before Linux 5.12, a fork can leave the device with pages that are no longer this process's.
  bool mayBeStale() const;

 private:
  const std::shared_ptr<Domain> domain_;
  const iovec range_;
  const unsigned riskyForks_;
  Owned<ibv_mr> handle_;
};

// Zeroed and registered memory of the library's own, which a forked child does not inherit.
class PinnedBuffer {
 public:
  Error allocate(const std::shared_ptr<Domain>& domain, size_t size, unsigned access);

  char* data() const { return pages_.get(); }
  size_t size() const { return region_->range().iov_len; }
  uint32_t localKey() const { return region_->handle()->lkey; }
  uint32_t remoteKey() const { return region_->handle()->rkey; }

 private:
  std::shared_ptr<char> pages_;
  std::optional<Region> region_;
};

}  // namespace tensorpipe::transport::ibv
