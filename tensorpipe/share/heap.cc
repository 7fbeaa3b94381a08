#include <tensorpipe/share/heap.h>

#include <algorithm>
#include <bit>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::share {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kLargestBlock = size_t{1} << 46;

size_t roundUp(size_t size, size_t step) {
  return (size + step - 1) / step * step;
}

// Eight sizes to a doubling, so that a spare block fits a request that differs a little.
size_t sizeClass(size_t size) {
  size = std::max(size, kAlignment);
  return roundUp(size, std::clamp(std::bit_floor(size) / 8, kAlignment, 16 * tuning::kMiB));
}

}  // namespace

Error Heap::take(size_t size, Extent& extent) {
  if (size > kLargestBlock)
    return makeError<SystemError>(concat("allocate ", size, " bytes"), ENOMEM);
  size = sizeClass(size);
  if (!takeSpare(size, extent)) {
    const auto bestFit = [&] { return freeBySize_.lower_bound({size, nullptr}); };
    if (bestFit() == freeBySize_.end()) {
      if (Error error = grow(size)) {
        trim();
        if (bestFit() == freeBySize_.end() && grow(size)) return error;
      }
    }
    extent = removeFree(free_.find(bestFit()->second));
    if (extent.size > size) addFree({extent.segment, extent.data + size, extent.size - size});
    extent.size = size;
  }
  usedBytes_ += size;
  return {};
}

void Heap::giveBack(Extent extent) {
  usedBytes_ -= extent.size;
  if (retired(extent) || extent.size > mostSpareBytes_) return release(extent);
  spareBytes_ += extent.size;
  const std::pair key(extent.size, extent.data);
  sparesBySize_.emplace(key, spares_.insert(spares_.end(), std::move(extent)));
  keepSpare(mostSpareBytes_, tuning::kMostSpareBlocks);
}

void Heap::abandon(const Extent& extent) {
  usedBytes_ -= extent.size;
  if (retired(extent)) return;
  for (auto spare = spares_.begin(); spare != spares_.end();) {
    const auto current = spare++;
    if (current->segment == extent.segment) release(removeSpare(current));
  }
  auto entry = free_.lower_bound(extent.segment->region().data());
  while (entry != free_.end() && entry->second.segment == extent.segment) removeFree(entry++);
  segments_.at(extent.segment->id()).retired = true;
}

void Heap::addTo(Usage& usage) const {
  usage.usedBytes += usedBytes_;
  usage.spareBytes += spareBytes_;
  for (const auto& [id, owned] : segments_) usage.segments += owned.segment.expired() ? 0 : 1;
}

bool Heap::takeSpare(size_t size, Extent& extent) {
  const auto found = sparesBySize_.lower_bound({size, nullptr});
  if (found == sparesBySize_.end() || found->first.first != size) return false;
  extent = removeSpare(found->second);
  return true;
}

Extent Heap::removeSpare(Spares::iterator spare) {
  Extent extent = std::move(*spare);
  spares_.erase(spare);
  sparesBySize_.erase({extent.size, extent.data});
  spareBytes_ -= extent.size;
  return extent;
}

void Heap::keepSpare(size_t bytes, size_t blocks) {
  while (spareBytes_ > bytes || spares_.size() > blocks) release(removeSpare(spares_.begin()));
}

Error Heap::grow(size_t size) {
  std::erase_if(segments_, [](const auto& entry) { return entry.second.segment.expired(); });
  size_t total = 0;
  for (const auto& [id, owned] : segments_) total += owned.size;
  const size_t share = roundUp(total / tuning::kSegmentShare, tuning::kSmallestSegment);
  const size_t ample = std::max({size, share, tuning::kSmallestSegment});

  std::shared_ptr<Segment> segment;
  Error error = Segment::create(medium_, device_, ample, segment);
  if (error && ample > size) error = Segment::create(medium_, device_, size, segment);
  if (error) return error;
  const Region& region = segment->region();
  segments_[segment->id()] = {segment, region.size()};
  addFree({std::move(segment), region.data(), region.size()});
  return {};
}

void Heap::release(const Extent& extent) {
  Extent merged = extent;
  if (const auto after = free_.find(extent.data + extent.size);
      after != free_.end() && after->second.segment == extent.segment) {
    merged.size += removeFree(after).size;
  }
  if (auto before = free_.lower_bound(extent.data); before != free_.begin()) {
    const Extent& left = (--before)->second;
    if (left.segment == extent.segment && left.data + left.size == extent.data) {
      merged.data = left.data;
      merged.size += removeFree(before).size;
    }
  }
  Region& region = extent.segment->region();
  region.discard(extent.piece(), merged.piece());
  if (merged.size < region.size() && !retired(extent)) addFree(std::move(merged));
}

void Heap::addFree(Extent extent) {
  freeBySize_.emplace(extent.size, extent.data);
  char* const data = extent.data;
  free_.emplace(data, std::move(extent));
}

Extent Heap::removeFree(FreeExtents::iterator entry) {
  Extent extent = std::move(entry->second);
  free_.erase(entry);
  freeBySize_.erase({extent.size, extent.data});
  return extent;
}

}  // namespace tensorpipe::share
