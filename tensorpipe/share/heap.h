#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include <tensorpipe/share/memory.h>
#include <tensorpipe/share/segment.h>
#include <tensorpipe/share/tuning.h>

namespace tensorpipe::share {

// Part of a segment, which it keeps.
struct Extent {
  std::shared_ptr<Segment> segment;
  char* data = nullptr;
  size_t size = 0;

  iovec piece() const { return {data, size}; }
};

// Cuts one device's segments into extents. An extent is in use; or spare, with its pages, for the
// next request of its size; or free. A segment goes when all of it is free. Not thread-safe.
class Heap {
 public:
  Heap(Medium& medium, Device device, size_t mostSpareBytes = tuning::kMostSpareBytes)
      : medium_(medium), device_(std::move(device)), mostSpareBytes_(mostSpareBytes) {}

  Error take(size_t size, Extent& extent);
  void giveBack(Extent extent);
  // For an extent that a forked child may be using. It is left alone, and so that its pages return
  // some day, nothing more is cut from its segment.
  void abandon(const Extent& extent);

  void trim() { keepSpare(0, 0); }
  void addTo(Usage& usage) const;

 private:
  struct Owned {
    std::weak_ptr<Segment> segment;
    size_t size = 0;
    bool retired = false;
  };

  using Spares = std::list<Extent>;
  using FreeExtents = std::map<char*, Extent>;

  bool takeSpare(size_t size, Extent& extent);
  Extent removeSpare(Spares::iterator spare);
  void keepSpare(size_t bytes, size_t blocks);
  Error grow(size_t size);
  void release(const Extent& extent);
  void addFree(Extent extent);
  Extent removeFree(FreeExtents::iterator entry);
  bool retired(const Extent& extent) const { return segments_.at(extent.segment->id()).retired; }

  Medium& medium_;
  const Device device_;
  const size_t mostSpareBytes_;
  std::map<uint64_t, Owned> segments_;
  // Oldest first.
  Spares spares_;
  std::map<std::pair<size_t, char*>, Spares::iterator> sparesBySize_;
  FreeExtents free_;
  std::set<std::pair<size_t, char*>> freeBySize_;
  size_t usedBytes_ = 0;
  size_t spareBytes_ = 0;
};

}  // namespace tensorpipe::share
