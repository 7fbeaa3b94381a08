#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe {

// A queue in a ring. Unlike std::deque it costs nothing while unused, and allocates nothing in
// steady state. Pushing may move the elements.
template <class T>
class Fifo {
 public:
  bool empty() const { return size_ == 0; }
  size_t size() const { return size_; }
  T& operator[](size_t index) { return items_[(first_ + index) & (capacity_ - 1)]; }
  T& front() { return items_[first_]; }
  const T& front() const { return items_[first_]; }
  T& back() { return (*this)[size_ - 1]; }

  void push(T item) {
    if (size_ == capacity_) grow();
    (*this)[size_++] = std::move(item);
  }

  T pop() {
    size_--;
    return std::move(items_[std::exchange(first_, (first_ + 1) & (capacity_ - 1))]);
  }

  // Returns whether it was there.
  bool remove(const T& item) {
    size_t index = 0;
    while (index < size_ && (*this)[index] != item) index++;
    if (index == size_) return false;
    for (; index > 0; index--) (*this)[index] = std::move((*this)[index - 1]);
    pop();
    return true;
  }

  void clear() {
    while (!empty()) pop();
  }

 private:
  TP_RARE void grow() {
    const size_t capacity = std::max<size_t>(2 * capacity_, 4);
    auto grown = std::make_unique<T[]>(capacity);
    for (size_t index = 0; index < size_; index++) grown[index] = std::move((*this)[index]);
    items_ = std::move(grown);
    capacity_ = capacity;
    first_ = 0;
  }

  std::unique_ptr<T[]> items_;
  // A power of two.
  size_t capacity_ = 0;
  size_t first_ = 0;
  size_t size_ = 0;
};

}  // namespace tensorpipe
