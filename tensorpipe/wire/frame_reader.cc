#include <tensorpipe/wire/frame_reader.h>

#include <climits>

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::wire {

FrameReader::FrameReader(Stream& stream, Mode mode)
    : stream_(stream),
      shortestAhead_(mode == Mode::kExact ? 0 : stream.readAhead()),
      ahead_(shortestAhead_) {}

size_t FrameReader::read(Pieces pieces, bool bulk) {
  const size_t count = stream_.read(pieces, bulk);
  if (TP_UNLIKELY(count == 0) && stream_.readError()) ended_ = true;
  received_ += count;
  return count;
}

TP_HOT bool FrameReader::fill(size_t needed) {
  while (useStream_ && buffer_.size() < needed) {
    // Memory follows the bytes that have arrived, not the length that was announced.
    const size_t missing =
        std::min(needed - buffer_.size(), buffer_.size() + tuning::kBytesPerTurn);
    const size_t wanted = std::max(missing, ahead_);
    const iovec room{buffer_.reserve(wanted), wanted};
    const size_t count = read({&room, 1}, /*bulk=*/false);
    buffer_.commit(count);
    if (TP_LIKELY(count < wanted)) break;
    ahead_ = std::min(2 * ahead_, std::max(tuning::kLongestReadAhead, shortestAhead_));
  }
  return buffer_.size() >= needed;
}

size_t FrameReader::readBody(Cursor& target, size_t most, bool bulk) {
  // A short tail would cost a call of its own.
  if (bodyLeft_ <= most + most / 4) most = bodyLeft_;
  if (TP_UNLIKELY(buffer_.empty()) && bodyLeft_ < ahead_ / 4) fill(1);
  size_t count = target.fill(buffer_.data(), std::min(most, buffer_.size()));
  buffer_.pop(count);
  if (count < most && useStream_ && !ended_) count += readInPlace(target, most - count, bulk);
  bodyLeft_ -= count;
  return count;
}

TP_HOT size_t FrameReader::readInPlace(Cursor& target, size_t most, bool bulk) {
  if (const iovec piece = target.restOfPiece(); piece.iov_len >= most) {
    const iovec only{piece.iov_base, most};
    return target.skip(read({&only, 1}, bulk));
  }
  gathered_.clear();
  Cursor(target).take(most, gathered_, IOV_MAX);
  return target.skip(read(gathered_, bulk));
}

TP_OUT_OF_LINE size_t FrameReader::readBody(ByteQueue& target, size_t most) {
  const size_t length = std::min(most, bodyLeft_);
  const iovec room{target.reserve(length), length};
  Cursor cursor({&room, 1});
  const size_t count = readBody(cursor, length, /*bulk=*/false);
  target.commit(count);
  return count;
}

size_t FrameReader::skipBody(size_t most) {
  if (buffer_.empty()) fill(1);
  const size_t count = std::min({most, bodyLeft_, buffer_.size()});
  buffer_.pop(count);
  bodyLeft_ -= count;
  return count;
}

bool FrameReader::discard() {
  buffer_.clear();
  return !ended_ && fill(1);
}

void FrameReader::trim() {
  ahead_ = shortestAhead_;
  buffer_.trim(tuning::kKeptBufferBytes);
}

}  // namespace tensorpipe::wire
