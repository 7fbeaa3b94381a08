// The process's shareable memory. Any thread may call all of this.
#pragma once

#include <memory>

#include <tensorpipe/share/heap.h>

namespace tensorpipe::share {

// An extent that is in use. The application's handles and the loans share it.
class Block {
 public:
  static Error allocate(size_t size, const Device& device, std::shared_ptr<Block>& block);

  // The block that the whole range lies in, or null. A forked child finds none of its parent's.
  static std::shared_ptr<Block> find(const void* data, size_t length);
  // The same for its segment, in host memory only. Letting go of that never takes long.
  static std::shared_ptr<Segment> findHostSegment(const void* data, size_t length);

  static Usage usage();
  static void trim();

  Block(Heap& heap, Extent extent, unsigned forks)
      : heap_(heap), extent_(std::move(extent)), forks_(forks) {}
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;
  ~Block();

  const Extent& extent() const { return extent_; }
  Segment& segment() const { return *extent_.segment; }

 private:
  Heap& heap_;
  Extent extent_;
  // How often the process had forked when it was allocated.
  const unsigned forks_;
};

}  // namespace tensorpipe::share
