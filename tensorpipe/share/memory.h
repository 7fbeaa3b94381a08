// Memory that a process on the same host can map. See docs/sharing.md.
#pragma once

#include <cstddef>
#include <memory>

#include <tensorpipe/common/device.h>
#include <tensorpipe/common/error.h>

namespace tensorpipe::share {

// A block of shareable memory. Copies refer to the same block. The allocator reuses it once they
// are all gone and no receiver has a view of it.
class TP_API Memory {
 public:
  // The block is aligned to 256 bytes, and not initialised. Allocating on a GPU synchronises it,
  // as earlier work may still use the block. Any thread may call these.
  static Error allocate(size_t size, Memory& memory);
  static Error allocate(size_t size, const Device& device, Memory& memory);

  void* data() const { return data_.get(); }
  size_t size() const { return size_; }

 private:
  std::shared_ptr<void> data_;
  size_t size_ = 0;
};

struct TP_API Usage {
  // Blocks that this process holds or has lent.
  size_t usedBytes = 0;
  // Blocks that are kept for reuse.
  size_t spareBytes = 0;
  // Each takes one descriptor.
  size_t segments = 0;
};

// Over all devices.
TP_API Usage usage();

// Gives the blocks that are kept for reuse back to the system.
TP_API void trim();

}  // namespace tensorpipe::share
