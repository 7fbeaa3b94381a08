#include "layout.h"

#include <cmath>
#include <utility>

namespace tensorpipe::python {

int64_t Layout::bytes() const {
  int64_t total = itemSize;
  for (const int64_t size : shape) total *= size;
  return total;
}

Layout::Span Layout::span() const {
  if (empty()) return {};
  Span span{0, itemSize};
  for (size_t i = 0; i < shape.size(); i++) {
    (strides[i] < 0 ? span.begin : span.end) += (shape[i] - 1) * strides[i];
  }
  return span;
}

bool Layout::rowMajor() const {
  int64_t next = itemSize;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != next) return empty();
    next *= shape[i];
  }
  return true;
}

bool Layout::dense() const {
  if (rowMajor()) return true;
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t i = 0; i < shape.size(); i++) {
    if (shape[i] != 1) axes.emplace_back(strides[i], shape[i]);
  }
  std::ranges::sort(axes);
  int64_t next = itemSize;
  for (const auto& [stride, size] : axes) {
    if (stride != next) return false;
    next *= size;
  }
  return true;
}

bool Layout::forwards() const {
  return std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; });
}

bool Layout::matches(const Layout& other) const {
  if (shape != other.shape || itemSize != other.itemSize) return false;
  for (size_t i = 0; i < shape.size(); i++) {
    if (shape[i] != 1 && strides[i] != other.strides[i]) return empty();
  }
  return true;
}

bool Layout::sane() const {
  constexpr double kLargest = 0x1p62;
  double volume = static_cast<double>(std::max<int64_t>(itemSize, 1));
  double reach = 0;
  for (size_t i = 0; i < shape.size(); i++) {
    if (shape[i] < 0) return false;
    const auto size = static_cast<double>(shape[i]);
    volume *= std::max(size, 1.0);
    if (i < strides.size()) reach += size * std::abs(static_cast<double>(strides[i]));
  }
  return itemSize >= 0 && volume < kLargest && reach < kLargest;
}

void Layout::makeRowMajor() {
  strides.resize(shape.size());
  int64_t next = itemSize;
  for (size_t i = shape.size(); i-- > 0;) {
    strides[i] = next;
    next *= std::max<int64_t>(shape[i], 1);
  }
}

}  // namespace tensorpipe::python
