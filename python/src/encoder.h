#pragma once

#include <functional>
#include <vector>

#include "blocks.h"
#include "format.h"

namespace tensorpipe::python {

// A tensor where it stands in a nest.
struct Leaf {
  // The caller's object: a tensor, or Blocks.
  py::object object;
  Tensor tensor;
};

// A long string of bytes, which travels as a payload.
struct Blob {
  py::object owner;
  std::string_view bytes;
};

struct Encoded {
  std::string nest;
  std::vector<Leaf> leaves;
  std::vector<Blob> blobs;
};

// Walks a nest. `mayPickle` is asked only when that meets an object that has no code.
Encoded encode(py::handle nest, const std::function<bool()>& mayPickle);

}  // namespace tensorpipe::python
