// Lists of memory ranges, and walking over them as one run of bytes.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <span>
#include <string_view>
#include <vector>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe {

using Pieces = std::span<const iovec>;

inline iovec pieceOf(const void* data, size_t length) {
  return {const_cast<void*>(data), length};
}

// Slices of one allocation that follow each other become one piece.
inline void appendPiece(std::vector<iovec>& pieces, char* data, size_t length) {
  if (TP_UNLIKELY(!pieces.empty() &&
                  static_cast<char*>(pieces.back().iov_base) + pieces.back().iov_len == data)) {
    pieces.back().iov_len += length;
  } else {
    pieces.push_back({data, length});
  }
}

inline size_t totalLength(Pieces pieces) {
  size_t total = 0;
  for (const iovec& piece : pieces) total += piece.iov_len;
  return total;
}

// A position in a list of pieces, which must outlive it.
class Cursor {
 public:
  Cursor() = default;
  explicit Cursor(Pieces pieces) : rest_(pieces) {}

  bool atEnd() const { return rest_.empty(); }

  // Empty at the end.
  iovec restOfPiece() const {
    if (atEnd()) return {};
    return {static_cast<char*>(rest_.front().iov_base) + offset_, rest_.front().iov_len - offset_};
  }

  // Moves over at most `bytes` bytes in at most `ranges` ranges, calling visit(char*, size_t) on
  // each range. Returns the bytes passed.
  template <class Visit>
  size_t walk(size_t bytes, Visit visit, size_t ranges = std::numeric_limits<size_t>::max()) {
    size_t left = bytes;
    for (; left > 0 && ranges > 0 && !rest_.empty(); ranges--) {
      const iovec& piece = rest_.front();
      const size_t length = std::min(left, piece.iov_len - offset_);
      visit(static_cast<char*>(piece.iov_base) + offset_, length);
      left -= length;
      offset_ += length;
      if (TP_LIKELY(offset_ == piece.iov_len)) {
        rest_ = rest_.subspan(1);
        offset_ = 0;
      }
    }
    return bytes - left;
  }

  size_t skip(size_t bytes) {
    return walk(bytes, [](char*, size_t) {});
  }

  // Appends the next ranges to `list`.
  size_t take(size_t bytes, std::vector<iovec>& list,
              size_t ranges = std::numeric_limits<size_t>::max()) {
    return walk(
        bytes, [&](char* data, size_t length) { list.push_back(pieceOf(data, length)); }, ranges);
  }

  // Copies from `source` into the pieces.
  size_t fill(const char* source, size_t bytes) {
    return walk(bytes, [&](char* data, size_t length) {
      std::memcpy(data, source, length);
      source += length;
    });
  }

  // Copies from the pieces into `target`.
  size_t drain(char* target, size_t bytes) {
    return walk(bytes, [&](char* data, size_t length) {
      std::memcpy(target, data, length);
      target += length;
    });
  }

 private:
  Pieces rest_;
  size_t offset_ = 0;
};

}  // namespace tensorpipe
