#include "framework.h"

#include <array>

namespace tensorpipe::python {
namespace {

// NumPy has types without number, and a peer may name them all.
constexpr size_t kMostCachedTypes = 1024;

template <class Map>
void makeRoom(Map& cache) {
  if (cache.size() >= kMostCachedTypes) std::exchange(cache, {});
}

py::object frameworks() {
  return py::module_::import("tensorpipe._frameworks");
}

}  // namespace

Framework& Framework::of(Kind kind) {
  static std::array<Framework*, kKinds> loaded{};
  Framework*& framework = loaded.at(static_cast<size_t>(kind));
  if (framework == nullptr) {
    auto made = kind == Kind::kNumpy   ? makeNumpy()
                : kind == Kind::kTorch ? makeTorch()
                                       : std::make_unique<Framework>(kind);
    // Importing lets other threads run.
    if (framework == nullptr) framework = made.release();
  }
  return *framework;
}

Framework* Framework::of(py::handle object) {
  static auto& known = *new std::unordered_map<PyTypeObject*, Framework*>;
  PyTypeObject* type = Py_TYPE(object.ptr());
  if (const auto found = known.find(type); found != known.end()) return found->second;
  const py::object kind = frameworks().attr("kind_of")(object);
  if (kind.is_none()) return nullptr;
  Framework* framework = &of(static_cast<Kind>(kind.cast<int>()));
  Py_INCREF(type);
  return known[type] = framework;
}

Framework::Framework(Kind kind)
    : kind_(kind), adapter_(frameworks().attr("load")(static_cast<int>(kind))) {}

std::shared_ptr<const DType> Framework::dtypeNamed(const std::string& name) {
  if (const auto found = byName_.find(name); found != byName_.end()) return found->second;
  const auto [object, itemSize, code] =
      adapter_.attr("parse_dtype")(name).cast<std::tuple<py::object, int64_t, py::object>>();
  DType dtype{name, itemSize, object};
  if (!code.is_none()) dtype.code = {code.cast<uint8_t>(), static_cast<uint8_t>(8 * itemSize), 1};
  makeRoom(byName_);
  return byName_[name] = std::make_shared<const DType>(std::move(dtype));
}

std::shared_ptr<const DType> Framework::dtypeOf(py::handle dtype) {
  // A structured type can be renamed in place, so only plain ones are remembered.
  if (const auto found = byObject_.find(dtype.ptr()); found != byObject_.end()) {
    return found->second.second;
  }
  auto named = dtypeNamed(adapter_.attr("name_dtype")(dtype).cast<std::string>());
  if (!named->name.starts_with('{')) {
    makeRoom(byObject_);
    byObject_[dtype.ptr()] = {hold(dtype), named};
  }
  return named;
}

Tensor Framework::describe(py::handle object) {
  try {
    const py::tuple fields = adapter_.attr("export")(object);
    Tensor tensor{.object = fields[0],
                  .framework = this,
                  .dtype = dtypeOf(fields[1]),
                  .data = static_cast<char*>(PyLong_AsVoidPtr(fields[2].ptr())),
                  .place = Place::of(fields[5]),
                  .traits = fields[6].cast<uint8_t>()};
    tensor.layout = {toNumbers(fields[3]), toNumbers(fields[4]), tensor.dtype->itemSize};
    if (tensor.place.onGpu()) tensor.traits |= kOnGpu;
    return tensor;
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    throw Misplaced{PyExc_TypeError, py::str(error.value())};
  }
}

py::object Framework::wrap(const Memory& memory, const DType& dtype, const Layout& layout) {
  return adapter_.attr("wrap")(memory, dtype.object, toTuple(layout.shape),
                               toTuple(layout.strides));
}

Tensor Framework::allocate(const Place& place, const std::shared_ptr<const DType>& dtype,
                           const Layout& layout) {
  const py::object made = adapter_.attr("allocate")(place.toPython(), dtype->object,
                                                    toTuple(layout.shape), toTuple(layout.strides));
  if (made.is_none()) return {};
  Tensor tensor = describe(made);
  tensor.object = made;
  return tensor;
}

py::tuple toTuple(const std::vector<int64_t>& numbers) {
  py::tuple tuple(numbers.size());
  for (size_t i = 0; i < numbers.size(); i++) tuple[i] = numbers[i];
  return tuple;
}

std::vector<int64_t> toNumbers(py::handle sequence) {
  std::vector<int64_t> numbers;
  numbers.reserve(py::len_hint(sequence));
  for (const py::handle item : sequence) {
    const int64_t number = PyLong_AsLongLong(item.ptr());
    if (number == -1 && PyErr_Occurred() != nullptr) throw py::error_already_set();
    numbers.push_back(number);
  }
  return numbers;
}

}  // namespace tensorpipe::python
