#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorpipe::python {

// Where a tensor's elements lie, relative to its first.
struct Layout {
  // The bytes that a tensor touches.
  struct Span {
    int64_t begin = 0;
    int64_t end = 0;
  };

  std::vector<int64_t> shape;
  // In bytes.
  std::vector<int64_t> strides;
  int64_t itemSize = 1;

  bool empty() const { return itemSize == 0 || std::ranges::count(shape, 0) != 0; }
  int64_t bytes() const;
  Span span() const;

  bool rowMajor() const;
  // Whether it is row-major in some order of its dimensions, and so has no gap or overlap.
  bool dense() const;
  bool forwards() const;
  // Whether equal indices give equal offsets.
  bool matches(const Layout& other) const;
  // Whether its sizes are so small that the other calls cannot overflow.
  bool sane() const;

  void makeRowMajor();
};

}  // namespace tensorpipe::python
