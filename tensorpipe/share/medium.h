// Kinds of memory that processes can share: the host's, and each GPU runtime's.
#pragma once

#include <memory>
#include <string>

#include <tensorpipe/common/chunk.h>
#include <tensorpipe/os/fd.h>

namespace tensorpipe::share {

// Owns a mapping. Its memory stays until no process maps it or holds its descriptor.
class Region {
 public:
  virtual ~Region() = default;
  virtual char* data() const = 0;
  virtual size_t size() const = 0;

  // Gives back the pages of a range that nobody uses, as far as they lie wholly in `unused`.
  virtual void discard(iovec /*range*/, iovec /*unused*/) {}
};

// It is never destroyed. Any thread may call it. On a GPU, calls that take a device may block.
class Medium {
 public:
  virtual ~Medium() = default;

  // Of at least `size` bytes.
  virtual Error create(int device, size_t size, os::Fd& handle, std::shared_ptr<Region>&) = 0;
  // The handle and the size are a peer's word.
  virtual Error open(int device, const os::Fd& handle, size_t size, std::shared_ptr<Region>&) = 0;

  // A device's name in every process of the host, and the way back.
  virtual Error identify(int /*device*/, std::string& /*identity*/) { return {}; }
  virtual Error find(const std::string& /*identity*/, int& /*device*/) { return {}; }

  // These wait for the work that is on one stream, and on the whole device.
  virtual Error finish(int /*device*/, void* /*stream*/) { return {}; }
  virtual Error settle(int /*device*/) { return {}; }

  // Null for the host.
  virtual Accelerator* accelerator() { return nullptr; }
  // A buffer of its kind, on the default stream.
  virtual Buffer wrap(void* data) = 0;
};

Medium& hostMedium();

void addMedium(const std::string& deviceType, std::unique_ptr<Medium> medium);
Error findMedium(const std::string& deviceType, Medium*& medium);

}  // namespace tensorpipe::share
