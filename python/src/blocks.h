#pragma once

#include <vector>

#include "framework.h"

namespace tensorpipe::python {

// Some rows of one tensor: what tensorpipe.blocks returns.
class Blocks {
 public:
  Blocks(py::handle tensor, py::handle indices);

  // Null if the object is something else.
  static const Blocks* from(py::handle object);

  const py::object& tensor() const { return tensor_; }
  const std::vector<int64_t>& indices() const { return indices_; }
  bool repeats() const { return repeats_; }

  // Describes the whole tensor. Throws Misplaced if it no longer has the rows.
  Tensor describe() const;
  // Of tensor[indices].
  Layout gathered(const Tensor& whole) const;
  // Whether each row is one run of bytes.
  static bool rowsAreDense(const Tensor& whole);

 private:
  py::object tensor_;
  // Each is in [0, rows_).
  std::vector<int64_t> indices_;
  int64_t rows_ = 0;
  bool repeats_ = false;
};

}  // namespace tensorpipe::python
