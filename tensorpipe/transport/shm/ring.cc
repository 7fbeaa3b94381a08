#include <tensorpipe/transport/shm/ring.h>

#include <sys/mman.h>

#include <utility>

#include <tensorpipe/common/inlining.h>
#include <tensorpipe/os/streaming_copy.h>
#include <tensorpipe/transport/shm/ring_copy.h>

namespace tensorpipe::transport::shm {

namespace {

using tuning::kRingBytes;
using tuning::kRingCells;

constexpr size_t kPrefetchBytes = 2 * tuning::kKiB;

// What a step takes of the data area. It never wraps around.
size_t dataOf(size_t length) {
  return (length + kCacheLine - 1 - Ring::kCellBytes) & -kCacheLine;
}

// A compiler that sees how short the copy is expands it into a loop that is slower than the call.
TP_OUT_OF_LINE void copyIntoCell(char* target, const void* source, size_t bytes) {
  std::memcpy(target, source, bytes);
}

bool takeFlag(std::atomic<uint32_t>& flag) {
  fence();
  return TP_UNLIKELY(flag.load(std::memory_order_relaxed) != 0) && flag.exchange(0) != 0;
}

}  // namespace

size_t RingWriter::write(Pieces pieces) {
  const size_t first = TP_LIKELY(!pieces.empty()) ? pieces.front().iov_len : 0;
  // A frame's head goes ahead of a long body, so that the reader handles it during the copy.
  const bool alone = pieces.size() == 1 ||
                     (pieces.size() == 2 && pieces[1].iov_len >= tuning::kShortestTrailingBody);
  if (TP_UNLIKELY(!alone || first == 0 || first > Ring::kCellBytes ||
                  cells_ - cellsRead_ == kRingCells)) {
    return writeSteps(pieces);
  }
  copyIntoCell(nextCell(), pieces.front().iov_base, first);
  publish(first);
  return TP_LIKELY(pieces.size() == 1) ? first : first + writeSteps(pieces.subspan(1));
}

void RingWriter::publish(size_t length) {
  Ring::Cell& cell = ring_->cells[cells_++ % kRingCells];
  cell.stamp.store(static_cast<uint32_t>(cells_) | length << 32, std::memory_order_release);
}

TP_HOT size_t RingWriter::writeSteps(Pieces pieces) {
  const size_t total = totalLength(pieces);
  const size_t step = std::clamp(total / 8, tuning::kSmallestRingStep, tuning::kLargestRingStep);
  Cursor source(pieces);
  size_t left = total;
  while (left > 0) {
    const size_t start = data_ % kRingBytes;
    size_t length =
        std::min(left, Ring::kCellBytes + std::min(step & -kCacheLine, kRingBytes - start));
    if (cells_ - cellsRead_ == kRingCells || dataOf(length) > kRingBytes - (data_ - dataRead_)) {
      if (!refresh() || full()) break;
      length = std::min(length, Ring::kCellBytes + kRingBytes - (data_ - dataRead_));
    }
    Cursor first = source;
    const size_t inCell = source.skip(std::min(length, Ring::kCellBytes));
    if (length > inCell) copier_.copy(source, &ring_->data[start], length - inCell);
    // The reader polls the cell's line, so it is written last.
    char* cell = nextCell();
    first.walk(inCell, [&](const char* data, size_t count) {
      copyIntoCell(std::exchange(cell, cell + count), data, count);
    });
    publish(length);
    data_ += dataOf(length);
    left -= length;
  }
  return total - left;
}

bool RingWriter::refresh() {
  const uint64_t cellsRead = ring_->cellsRead.load(std::memory_order_acquire);
  const uint64_t dataRead = ring_->dataRead.load(std::memory_order_acquire);
  corrupted_ = corrupted_ || cells_ - cellsRead > kRingCells || data_ - dataRead > kRingBytes ||
               dataRead % kCacheLine != 0;
  if (corrupted_) return false;
  cellsRead_ = cellsRead;
  dataRead_ = dataRead;
  return true;
}

bool RingWriter::full() const {
  return cells_ - cellsRead_ == kRingCells || data_ - dataRead_ == kRingBytes;
}

bool RingWriter::takeSleeper() {
  return takeFlag(ring_->readerAsleep);
}

bool RingWriter::sleep() {
  ring_->writerAsleep.store(1, std::memory_order_relaxed);
  fence();
  return refresh() && full();
}

void RingWriter::release() {
  if (!refresh() || dataRead_ != data_) return;
  madvise(ring_->data.data(), kRingBytes, MADV_REMOVE);
  releasedAt_ = data_;
}

size_t RingReader::read(Pieces pieces, bool bulk) {
  if (TP_UNLIKELY(offset_ > 0 || pieces.size() != 1 || pieces.front().iov_len < Ring::kCellBytes)) {
    return readSteps(pieces, bulk);
  }
  if (TP_LIKELY(length_ == 0) && !beginStep()) return 0;
  if (length_ > Ring::kCellBytes) return readSteps(pieces, bulk);
  // A copy of a fixed length needs no call.
  std::memcpy(pieces.front().iov_base, cell().bytes.data(), Ring::kCellBytes);
  const size_t length = length_;
  endStep();
  return length;
}

TP_HOT size_t RingReader::readSteps(Pieces pieces, bool bulk) {
  Cursor target(pieces);
  size_t total = 0;
  while (!target.atEnd() && (offset_ < length_ || beginStep())) {
    size_t count = 0;
    if (offset_ < Ring::kCellBytes) {
      count = target.fill(&cell().bytes[offset_], std::min(length_, Ring::kCellBytes) - offset_);
    } else {
      const char* source = &ring_->data[data_ % kRingBytes + offset_ - Ring::kCellBytes];
      count = target.walk(length_ - offset_, [&](char* data, size_t length) {
        bulk ? os::startStreaming(data, source, length) : copyRun(data, source, length);
        source += length;
      });
    }
    total += count;
    offset_ += count;
    if (offset_ < length_) continue;
    const bool wasShort = length_ < tuning::kSmallestRingStep;
    endStep();
    // A short step ends a write. Looking further would wait for a line that is seldom ready.
    if (wasShort) break;
  }
  if (bulk) os::finishStreaming();
  return total;
}

bool RingReader::beginStep() {
  const uint64_t stamp = cell().stamp.load(std::memory_order_acquire);
  if (TP_UNLIKELY(static_cast<uint32_t>(stamp) != nextNumber() || corrupted_)) return false;
  const size_t length = stamp >> 32;
  corrupted_ = length == 0 || dataOf(length) > kRingBytes - data_ % kRingBytes;
  if (corrupted_) return false;
  length_ = length;
  // These lines arrive while the descriptor in the cell is being handled.
  const size_t early = std::min(dataOf(length), kPrefetchBytes);
  const char* const lines = &ring_->data[data_ % kRingBytes];
#pragma GCC unroll 4
  for (size_t at = 0; at < early; at += kCacheLine) __builtin_prefetch(lines + at);
  return true;
}

void RingReader::endStep() {
  // A writer sleeps only on a full ring, so a look at every quarter finds it.
  const uint64_t end = data_ + dataOf(length_);
  madeRoom_ |=
      ++cells_ % (kRingCells / 4) == 0 || end / (kRingBytes / 4) != data_ / (kRingBytes / 4);
  data_ = end;
  length_ = offset_ = 0;
  ring_->dataRead.store(data_, std::memory_order_release);
  ring_->cellsRead.store(cells_, std::memory_order_release);
}

bool RingReader::takeSleeper() {
  return std::exchange(madeRoom_, false) && takeFlag(ring_->writerAsleep);
}

bool RingReader::sleep() {
  asleep_ = true;
  ring_->readerAsleep.store(1, std::memory_order_relaxed);
  fence();
  return !readable();
}

void RingReader::wake() {
  if (std::exchange(asleep_, false)) ring_->readerAsleep.store(0, std::memory_order_relaxed);
}

}  // namespace tensorpipe::transport::shm
