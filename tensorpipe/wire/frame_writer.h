#pragma once

#include <tensorpipe/common/byte_queue.h>
#include <tensorpipe/common/fifo.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/wire/frames.h>
#include <tensorpipe/wire/stream.h>

namespace tensorpipe::wire {

// The bytes that wait for a stream. Small ones are copied, so that many frames leave in one call;
// large ones are borrowed until they are written.
class FrameWriter {
 public:
  // A frame's body, if it has one, must be added next.
  template <class Frame>
  void add(const Frame& frame, size_t bodyLength = 0) {
    const size_t headLength = nop::Encoding<Frame>::Size(frame);
    const Header header(Frame::kKind, headLength, bodyLength);
    copy(&header, sizeof header);
    RawWriter(owned_.reserve(headLength)).put(frame);
    commitOwned(headLength);
  }

  void copy(const void* data, size_t length) {
    std::memcpy(owned_.reserve(length), data, length);
    commitOwned(length);
  }

  void borrow(iovec piece);

  // Large buffers begin near the start of a page. Behind a short head they would land just past
  // the same place in the kernel's page, and on AMD processors such a copy takes seven times as
  // long. So a frame that the peer skips goes first. Call it before a frame with such a body.
  void stagger(size_t bodyLength) {
    if (staggers(bodyLength) && empty()) addFiller();
  }
  bool staggers(size_t bodyLength) const {
    return staggering_ && bodyLength >= tuning::kShortestStaggeredBody;
  }
  void setStaggering(bool staggering) { staggering_ = staggering; }

  // While it is empty: offers the first `offered` of the pieces, which have `length` bytes in all,
  // to the stream, and borrows what is left.
  void writeThrough(Stream& stream, Pieces pieces, size_t length, size_t offered) {
    const size_t accepted = stream.write(pieces.first(offered));
    queued_ += accepted;
    written_ += accepted;
    if (TP_UNLIKELY(accepted < length)) borrowFrom(pieces, accepted);
  }

  // Writes at most `budget` bytes, and returns how many.
  size_t flush(Stream& stream, size_t budget);

  // Afterwards nothing is borrowed.
  void copyBorrowed();
  // Forgets the unwritten bytes. Their positions are never reached.
  void discard();
  void trim();

  // Positions in the stream.
  uint64_t queued() const { return queued_; }
  uint64_t written() const { return written_; }

  bool empty() const { return segments_.empty(); }
  size_t pending() const { return pending_; }
  size_t copiedBytes() const { return owned_.size(); }

 private:
  void commitOwned(size_t length) {
    owned_.commit(length);
    queued_ += length;
    pending_ += length;
    if (segments_.empty() || segments_.back().iov_base != nullptr) segments_.push({nullptr, 0});
    segments_.back().iov_len += length;
  }

  void addFiller();
  void borrowFrom(Pieces pieces, size_t offset);
  size_t gather(size_t budget, size_t mostPieces);
  void advance(size_t bytes);

  // A null base stands for the next bytes of owned_.
  Fifo<iovec> segments_;
  ByteQueue owned_;
  std::vector<iovec> gathered_;
  uint64_t queued_ = 0;
  uint64_t written_ = 0;
  size_t pending_ = 0;
  bool staggering_ = false;
};

}  // namespace tensorpipe::wire
