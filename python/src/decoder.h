#pragma once

#include <functional>
#include <span>

#include "format.h"

namespace tensorpipe::python {

// Builds a nest from a peer's bytes.
class Decoder {
 public:
  enum class Pickles { kRefuse, kLoad, kLeave };
  // Called with a tensor's index, and what stands at its place in the guide: null if nothing does.
  using Visit = std::function<void(size_t index, py::handle counterpart)>;

  // `tensors` has an object for each entry of the manifest, and `blobs` bytes for each payload.
  Decoder(std::string_view nest, std::span<const py::object> tensors,
          std::span<const py::object> blobs, Pickles pickles)
      : in_(nest), tensors_(tensors), blobs_(blobs), pickles_(pickles) {}

  // Throws Misplaced for what this side has not agreed to build.
  py::object decode();

  // Walks the nest beside `guide`, and builds only keys. None in the guide stands for anything.
  void compare(py::handle guide, const Visit& visit);

 private:
  class Level;

  py::object read();
  py::object readPlain(Code code);
  py::object readRun(Code code);
  py::list readItems();
  py::object readPairs(py::object dict);
  py::object readRecord();
  py::object readScalar();
  py::object readPickle();
  size_t nextTensor();

  void compareItems(py::handle guide, const Visit& visit);
  void comparePairs(py::handle guide, const Visit& visit, bool record);

  Reader in_;
  const std::span<const py::object> tensors_;
  const std::span<const py::object> blobs_;
  const Pickles pickles_;
  size_t tensorsRead_ = 0;
  size_t blobsRead_ = 0;
  int depth_ = 0;
  py::object unpickler_;
};

// The field names of a dataclass or a named tuple, registered or not. Empty for anything else.
py::tuple fieldsOf(py::handle object);

}  // namespace tensorpipe::python
