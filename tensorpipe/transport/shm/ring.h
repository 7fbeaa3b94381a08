// Bytes from one process to another through shared memory. Nothing in that memory is trusted.
//
// A write is a run of steps. Each step is one cell, a cache line that holds the ready flag, the
// step's length and its first bytes; the rest of a long step lies in the data area.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include <tensorpipe/common/inlining.h>
#include <tensorpipe/common/pieces.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/transport/shm/step_copier.h>

namespace tensorpipe::transport::shm {

constexpr size_t kCacheLine = 64;

struct Ring {
  static constexpr size_t kCellBytes = kCacheLine - sizeof(uint64_t);

  struct alignas(kCacheLine) Cell {
    // The step's number, counted from 1, in the low half; its length in the high half.
    std::atomic<uint64_t> stamp;
    std::array<char, kCellBytes> bytes;
  };

  // Two lines each, as processors fetch lines in pairs.
  alignas(2 * kCacheLine) std::atomic<uint64_t> cellsRead;
  std::atomic<uint64_t> dataRead;
  alignas(2 * kCacheLine) std::atomic<uint32_t> readerAsleep;
  alignas(2 * kCacheLine) std::atomic<uint32_t> writerAsleep;
  std::atomic<uint32_t> writerClosed;
  alignas(2 * kCacheLine) std::array<Cell, tuning::kRingCells> cells;
  // On a page boundary, so that it can be given back.
  alignas(4 * tuning::kKiB) std::array<char, tuning::kRingBytes> data;
};

class RingWriter {
 public:
  // The ring starts zeroed.
  void attach(Ring& ring) { ring_ = &ring; }

  // Returns the bytes that fitted.
  size_t write(Pieces pieces);
  // Whether the reader must be woken for what was written. It is true once a sleep.
  bool takeSleeper();

  // Asks to be woken when there is room. False if there is room now.
  bool sleep();
  bool corrupted() const { return corrupted_; }
  void markClosed() { ring_->writerClosed.store(1); }

  // Bytes of the data area that have been touched since it was last given back.
  size_t touched() const { return std::min<uint64_t>(data_ - releasedAt_, tuning::kRingBytes); }
  uint64_t steps() const { return cells_; }
  // Gives the data area's pages back, if all of it has been read.
  void release();

 private:
  char* nextCell() const { return ring_->cells[cells_ % tuning::kRingCells].bytes.data(); }
  size_t writeSteps(Pieces pieces);
  void publish(size_t length);
  bool refresh();
  bool full() const;

  Ring* ring_ = nullptr;
  uint64_t cells_ = 0;
  uint64_t data_ = 0;
  // As last seen.
  uint64_t cellsRead_ = 0;
  uint64_t dataRead_ = 0;
  uint64_t releasedAt_ = 0;
  StepCopier copier_;
  bool corrupted_ = false;
};

class RingReader {
 public:
  void attach(Ring& ring) { ring_ = &ring; }

  bool readable() const {
    return TP_UNLIKELY(offset_ < length_) ||
           static_cast<uint32_t>(cell().stamp.load(std::memory_order_acquire)) == nextNumber();
  }

  // Returns the bytes moved.
  size_t read(Pieces pieces, bool bulk);
  // Whether the writer must be woken for the room that was made. It is true once a sleep.
  bool takeSleeper();

  // Asks to be woken when there are bytes. False if there are some now.
  bool sleep();
  void wake();
  bool writerClosed() const { return ring_->writerClosed.load() != 0; }
  bool corrupted() const { return corrupted_; }

 private:
  Ring::Cell& cell() const { return ring_->cells[cells_ % tuning::kRingCells]; }
  uint32_t nextNumber() const { return static_cast<uint32_t>(cells_ + 1); }
  size_t readSteps(Pieces pieces, bool bulk);
  bool beginStep();
  void endStep();

  Ring* ring_ = nullptr;
  uint64_t cells_ = 0;
  uint64_t data_ = 0;
  // Of the step that is being read.
  size_t length_ = 0;
  size_t offset_ = 0;
  bool madeRoom_ = false;
  bool asleep_ = false;
  bool corrupted_ = false;
};

}  // namespace tensorpipe::transport::shm
