// NumPy arrays, through NumPy's C interface.
#include <pybind11/numpy.h>

#include "framework.h"

namespace tensorpipe::python {
namespace {

class Numpy final : public Framework {
 public:
  Numpy() : Framework(Kind::kNumpy) {}

  Tensor describe(py::handle object) override {
    if (!py::type::handle_of(object).is(arrayType_)) return Framework::describe(object);
    const auto array = py::reinterpret_borrow<py::array>(object);
    const py::dtype dtype = array.dtype();
    if (dtype.kind() == 'O' || dtype.kind() == 'V' || dtype.kind() == 'T') {
      return Framework::describe(object);
    }
    const py::ssize_t dimensions = array.ndim();
    return {.object = array,
            .framework = this,
            .dtype = dtypeOf(dtype),
            .data = static_cast<char*>(const_cast<void*>(array.data())),
            .layout = {{array.shape(), array.shape() + dimensions},
                       {array.strides(), array.strides() + dimensions},
                       array.itemsize()},
            .traits = static_cast<uint8_t>(array.writeable() ? 0 : kReadOnly)};
  }

  py::object wrap(const Memory& memory, const DType& dtype, const Layout& layout) override {
    const py::capsule base(new std::shared_ptr<void>(memory.data),
                           [](void* data) { delete static_cast<std::shared_ptr<void>*>(data); });
    return py::array(py::reinterpret_borrow<py::dtype>(dtype.object), layout.shape, layout.strides,
                     memory.data.get(), base);
  }

 private:
  const py::handle arrayType_ = imported("numpy", "ndarray");
};

}  // namespace

std::unique_ptr<Framework> makeNumpy() {
  return std::make_unique<Numpy>();
}

}  // namespace tensorpipe::python
