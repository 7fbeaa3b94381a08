#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "memory.h"

namespace tensorpipe::python {

// On the wire, and in the order of NAMES in tensorpipe/_frameworks/__init__.py.
enum class Kind : uint8_t { kNumpy, kTorch, kCupy, kJax, kTensorflow };
constexpr size_t kKinds = 5;

// Whether the framework's tensors can change, and so be filled or be views of one another.
inline bool isMutable(Kind kind) {
  return kind <= Kind::kCupy;
}

// As in tensorpipe/_frameworks/base.py.
enum Trait : uint8_t { kRequiresGrad = 1, kParameter = 2, kOnGpu = 4, kReadOnly = 8 };

struct DType {
  // The same in every framework, such as "bfloat16".
  std::string name;
  int64_t itemSize = 0;
  py::object object;
  // No lanes if DLPack has no such type.
  dlpack::DataType code{};
};

class Framework;

// What the library needs to know of a framework's tensor.
struct Tensor {
  // Keeps the bytes alive. It is the tensor itself, unless that had to be converted.
  py::object object;
  Framework* framework = nullptr;
  std::shared_ptr<const DType> dtype;
  char* data = nullptr;
  Layout layout;
  Place place;
  uint8_t traits = 0;
};

// One framework. Its adapter, which is Python code, can do everything. Subclasses take the common
// cases without running any.
class Framework {
 public:
  // Imports the framework.
  static Framework& of(Kind kind);
  // Null if the object is no tensor.
  static Framework* of(py::handle object);

  explicit Framework(Kind kind);
  virtual ~Framework() = default;

  Kind kind() const { return kind_; }
  py::handle adapter() const { return adapter_; }

  // Raises TypeError if the framework has no such type.
  std::shared_ptr<const DType> dtypeNamed(const std::string& name);
  std::shared_ptr<const DType> dtypeOf(py::handle dtype);

  // Throws Misplaced if the tensor has no plain bytes.
  virtual Tensor describe(py::handle object);
  virtual py::object wrap(const Memory& memory, const DType& dtype, const Layout& layout);
  // A new tensor on a GPU, for use on the current stream. It has no object if the framework cannot
  // have such a tensor filled in place.
  virtual Tensor allocate(const Place& place, const std::shared_ptr<const DType>& dtype,
                          const Layout& layout);

 private:
  const Kind kind_;
  const py::object adapter_;
  std::unordered_map<std::string, std::shared_ptr<const DType>> byName_;
  // Each entry holds its key, so that the address is not reused.
  std::unordered_map<PyObject*, std::pair<py::object, std::shared_ptr<const DType>>> byObject_;
};

std::unique_ptr<Framework> makeNumpy();
std::unique_ptr<Framework> makeTorch();

py::tuple toTuple(const std::vector<int64_t>& numbers);
std::vector<int64_t> toNumbers(py::handle sequence);

}  // namespace tensorpipe::python
