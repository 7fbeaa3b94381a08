#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe {

// A contiguous queue of bytes. Popped bytes stay readable until the next reserve or push.
class ByteQueue {
 public:
  bool empty() const { return begin_ == end_; }
  size_t size() const { return end_ - begin_; }
  size_t capacity() const { return capacity_; }
  const char* data() const { return bytes_.get() + begin_; }

  // Room for `count` more bytes, of which commit says how many were filled.
  char* reserve(size_t count) {
    if (capacity_ - end_ < count) makeRoom(count);
    return bytes_.get() + end_;
  }
  void commit(size_t count) { end_ += count; }

  void push(const void* data, size_t count) {
    if (count == 0) return;
    std::memcpy(reserve(count), data, count);
    commit(count);
  }

  void pop(size_t count) {
    begin_ += count;
    if (TP_LIKELY(begin_ == end_)) clear();
  }

  void clear() { begin_ = end_ = 0; }

  // Frees the memory if it is unused and larger than `kept`.
  void trim(size_t kept) {
    if (empty() && capacity_ > kept) *this = {};
  }

 private:
  TP_RARE void makeRoom(size_t count) {
    const size_t used = size();
    if (begin_ >= used && used + count <= capacity_) {
      std::memcpy(bytes_.get(), data(), used);
    } else {
      capacity_ = std::max<size_t>(2 * used + count, 256);
      std::unique_ptr<char[]> grown(new char[capacity_]);
      if (used > 0) std::memcpy(grown.get(), data(), used);
      bytes_ = std::move(grown);
    }
    begin_ = 0;
    end_ = used;
  }

  std::unique_ptr<char[]> bytes_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace tensorpipe
