#include "blocks.h"

#include <cstring>

namespace tensorpipe::python {
namespace {

std::vector<int64_t> readIndices(py::handle indices) {
  Framework* framework = Framework::of(indices);
  if (framework == nullptr) {
    for (const py::handle index : indices) {
      if (PyBool_Check(index.ptr())) raise(PyExc_TypeError, "indices must be integers, not a mask");
    }
    return toNumbers(indices);
  }
  const Tensor list = framework->describe(indices);
  const std::string& type = list.dtype->name;
  if (list.layout.shape.size() != 1 || !(type.starts_with("int") || type.starts_with("uint"))) {
    raise(PyExc_TypeError, "indices must be integers in one dimension");
  }
  if (type != "int64" || list.place.onGpu() || !list.layout.rowMajor() || list.layout.empty()) {
    return toNumbers(indices.attr("tolist")());
  }
  std::vector<int64_t> numbers(list.layout.shape[0]);
  std::memcpy(numbers.data(), list.data, list.layout.bytes());
  return numbers;
}

}  // namespace

Blocks::Blocks(py::handle tensor, py::handle indices) : tensor_(hold(tensor)) {
  Framework* framework = Framework::of(tensor);
  if (framework == nullptr) {
    raise(PyExc_TypeError, concat("blocks needs a tensor, not ", typeName(tensor)));
  }
  try {
    const Tensor whole = framework->describe(tensor);
    if (whole.layout.shape.empty()) raise(PyExc_ValueError, "a 0-d tensor has no rows");
    rows_ = whole.layout.shape[0];
    indices_ = readIndices(PyIter_Check(indices.ptr()) ? py::list(hold(indices)) : hold(indices));
  } catch (const Misplaced& misplaced) {
    misplaced.raise("blocks");
  }
  for (int64_t& index : indices_) {
    if (index < -rows_ || index >= rows_) {
      raise(PyExc_IndexError, concat("row ", index, " is outside a tensor of ", rows_, " rows"));
    }
    if (index < 0) index += rows_;
  }
  // A bit a row is far quicker than sorting, unless the rows are countless.
  if (static_cast<size_t>(rows_) / 1024 <= indices_.size()) {
    std::vector<bool> seen(rows_);
    for (const int64_t index : indices_) {
      repeats_ = repeats_ || seen[index];
      seen[index] = true;
    }
  } else {
    std::vector<int64_t> sorted = indices_;
    std::ranges::sort(sorted);
    repeats_ = std::ranges::adjacent_find(sorted) != sorted.end();
  }
}

const Blocks* Blocks::from(py::handle object) {
  static const py::handle type = py::type::handle_of<Blocks>();
  return py::type::handle_of(object).is(type) ? object.cast<const Blocks*>() : nullptr;
}

Tensor Blocks::describe() const {
  Tensor whole = Framework::of(tensor_)->describe(tensor_);
  if (whole.layout.shape.empty() || whole.layout.shape[0] < rows_) {
    throw Misplaced{PyExc_ValueError, "the tensor has shrunk since blocks was called"};
  }
  return whole;
}

Layout Blocks::gathered(const Tensor& whole) const {
  Layout layout = whole.layout;
  layout.shape[0] = static_cast<int64_t>(indices_.size());
  layout.makeRowMajor();
  return layout;
}

bool Blocks::rowsAreDense(const Tensor& whole) {
  Layout row = whole.layout;
  row.shape[0] = 1;
  return row.rowMajor();
}

}  // namespace tensorpipe::python
