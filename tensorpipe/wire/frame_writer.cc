#include <tensorpipe/wire/frame_writer.h>

#include <array>
#include <climits>

namespace tensorpipe::wire {

void FrameWriter::borrow(iovec piece) {
  if (piece.iov_len <= tuning::kGatherBytes) return copy(piece.iov_base, piece.iov_len);
  queued_ += piece.iov_len;
  pending_ += piece.iov_len;
  segments_.push(piece);
}

TP_OUT_OF_LINE void FrameWriter::addFiller() {
  static constexpr std::array<char, tuning::kFillerBytes> kZeros{};
  add(Data{}, kZeros.size());
  copy(kZeros.data(), kZeros.size());
}

TP_OUT_OF_LINE void FrameWriter::borrowFrom(Pieces pieces, size_t offset) {
  Cursor rest(pieces);
  rest.skip(offset);
  rest.walk(SIZE_MAX, [this](char* data, size_t length) { borrow({data, length}); });
}

TP_HOT size_t FrameWriter::flush(Stream& stream, size_t budget) {
  if (pending_ == owned_.size() && pending_ > 0 && pending_ <= budget) {
    const iovec all = pieceOf(owned_.data(), pending_);
    const size_t accepted = stream.write({&all, 1});
    advance(accepted);
    return accepted;
  }
  size_t total = 0;
  while (!segments_.empty() && total < budget) {
    // A short tail would cost a call of its own.
    const size_t left = budget - total;
    const size_t offered = gather(pending_ <= left + left / 4 ? pending_ : left, IOV_MAX);
    const size_t accepted = stream.write(gathered_);
    advance(accepted);
    total += accepted;
    if (accepted < offered) break;
  }
  return total;
}

size_t FrameWriter::gather(size_t budget, size_t mostPieces) {
  gathered_.clear();
  const char* owned = owned_.data();
  size_t total = 0;
  for (size_t index = 0; index < std::min(segments_.size(), mostPieces) && total < budget;
       index++) {
    iovec segment = segments_[index];
    if (!segment.iov_base)
      segment = pieceOf(std::exchange(owned, owned + segment.iov_len), segment.iov_len);
    segment.iov_len = std::min(segment.iov_len, budget - total);
    total += segment.iov_len;
    gathered_.push_back(segment);
  }
  return total;
}

void FrameWriter::advance(size_t bytes) {
  written_ += bytes;
  pending_ -= bytes;
  while (bytes > 0) {
    iovec& segment = segments_.front();
    const size_t length = std::min(bytes, segment.iov_len);
    if (segment.iov_base) {
      segment.iov_base = static_cast<char*>(segment.iov_base) + length;
    } else {
      owned_.pop(length);
    }
    segment.iov_len -= length;
    bytes -= length;
    if (segment.iov_len == 0) segments_.pop();
  }
}

void FrameWriter::copyBorrowed() {
  if (pending_ == owned_.size()) return;
  gather(pending_, segments_.size());
  ByteQueue all;
  all.commit(Cursor(gathered_).drain(all.reserve(pending_), pending_));
  owned_ = std::move(all);
  segments_.clear();
  segments_.push({nullptr, pending_});
}

void FrameWriter::discard() {
  segments_.clear();
  owned_.clear();
  pending_ = 0;
}

void FrameWriter::trim() {
  owned_.trim(tuning::kKeptBufferBytes);
}

}  // namespace tensorpipe::wire
