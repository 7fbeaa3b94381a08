#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe {

// A contiguous queue. Unlike std::deque it costs nothing while unused, and allocates nothing in
// steady state. Pushing and popping may move the elements.
template <class T>
class Fifo {
 public:
  bool empty() const { return items_.empty(); }
  size_t size() const { return items_.size() - first_; }
  T& front() { return items_[first_]; }
  const T& front() const { return items_[first_]; }
  T& back() { return items_.back(); }
  T& operator[](size_t index) { return items_[first_ + index]; }
  std::span<const T> all() const { return std::span(items_).subspan(first_); }

  void push(T item) { items_.push_back(std::move(item)); }

  T pop() {
    T item = std::move(items_[first_++]);
    if (first_ == items_.size()) {
      clear();
    } else if (first_ >= 64 && first_ >= size()) {
      compact();
    }
    return item;
  }

  // Returns whether it was there.
  bool remove(const T& item) {
    for (size_t index = first_; index < items_.size(); index++) {
      if (items_[index] != item) continue;
      items_.erase(items_.begin() + static_cast<ptrdiff_t>(index));
      if (first_ == items_.size()) clear();
      return true;
    }
    return false;
  }

  void clear() {
    items_.clear();
    first_ = 0;
  }

 private:
  TP_OUT_OF_LINE void compact() {
    items_.erase(items_.begin(), items_.begin() + static_cast<ptrdiff_t>(first_));
    first_ = 0;
  }

  std::vector<T> items_;
  size_t first_ = 0;
};

}  // namespace tensorpipe
