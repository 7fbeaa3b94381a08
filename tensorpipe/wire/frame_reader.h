#pragma once

#include <tensorpipe/common/byte_queue.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/wire/frames.h>
#include <tensorpipe/wire/stream.h>

namespace tensorpipe::wire {

// Cuts a stream into frames. The caller checks a header's lengths before it asks for the head.
class FrameReader {
 public:
  enum class Mode {
    kReadAhead,
    // Leaves in the stream whatever has not been asked for.
    kExact,
  };

  FrameReader(Stream& stream, Mode mode);

  // While this is off, only bytes that were read ahead are handed out.
  void useStream(bool allowed) { useStream_ = allowed; }

  // Each is false if the bytes have not all arrived. They do not move on, and need bodyLeft() == 0.
  bool peekHeader(Header& header) {
    if (buffer_.size() < sizeof header && !fill(sizeof header)) return false;
    header = Header::at(buffer_.data());
    return true;
  }

  bool peekHead(Header header, std::string_view& head) {
    const size_t needed = sizeof header + header.headLength();
    if (TP_UNLIKELY(buffer_.size() < needed) && !fill(needed)) return false;
    head = {buffer_.data() + sizeof header, header.headLength()};
    return true;
  }

  // The head stays valid until the next peek or read.
  void enterBody(Header header) {
    buffer_.pop(sizeof header + header.headLength());
    bodyLeft_ = header.bodyLength();
    if (TP_UNLIKELY(bodyLeft_ >= std::max(shortestAhead_, tuning::kShortestDirectBody)))
      ahead_ = shortestAhead_;
  }

  size_t bodyLeft() const { return bodyLeft_; }

  // Each moves at most `most` bytes of the body, and returns how many.
  size_t readBody(Cursor& target, size_t most, bool bulk);
  size_t readBody(ByteQueue& target, size_t most);
  size_t skipBody(size_t most);

  // Moves over `bytes` of the body, at most buffered(). They stay valid until the next peek or
  // read.
  const char* takeBuffered(size_t bytes) {
    const char* start = buffer_.data();
    buffer_.pop(bytes);
    bodyLeft_ -= bytes;
    return start;
  }

  // Drops some input, frames or not. Returns whether there was any.
  bool discard();

  size_t buffered() const { return buffer_.size(); }
  bool hasBuffered() const { return !buffer_.empty(); }
  // Bytes were needed, and will never come.
  bool ended() const { return ended_; }
  // Grows with every byte that is taken from the stream.
  uint64_t received() const { return received_; }
  void trim();

 private:
  bool fill(size_t needed);
  size_t readInPlace(Cursor& target, size_t most, bool bulk);
  size_t read(Pieces pieces, bool bulk);

  Stream& stream_;
  const size_t shortestAhead_;
  size_t ahead_;
  ByteQueue buffer_;
  std::vector<iovec> gathered_;
  size_t bodyLeft_ = 0;
  uint64_t received_ = 0;
  bool useStream_ = true;
  bool ended_ = false;
};

}  // namespace tensorpipe::wire
