#include "wish.h"

#include "decoder.h"
#include "tuning.h"

namespace tensorpipe::python {
namespace {

// Calls `visit` on each tensor and Blocks of a nest.
void forEachTensor(py::handle nest, const std::function<void(py::handle)>& visit, int depth = 0) {
  if (depth > tuning::kDeepestNest) {
    raise(PyExc_ValueError, "into contains itself, or is nested too deeply");
  }
  const auto descend = [&](py::handle child) { forEachTensor(child, visit, depth + 1); };
  PyObject* value = nest.ptr();
  if (PyDict_Check(value)) {
    for (const auto item : py::dict(own(PyDict_Copy(value)))) {
      within([&] { descend(item.second); }, [&] { return itemStep(item.first); });
    }
  } else if (PyList_Check(value) || PyTuple_Check(value)) {
    const py::tuple items(hold(nest));
    for (size_t i = 0; i < items.size(); i++) {
      within([&] { descend(items[i]); }, [&] { return indexStep(i); });
    }
  } else if (value == Py_None || PyUnicode_Check(value) || PyLong_Check(value)) {
    return;
  } else if (Blocks::from(nest) != nullptr || Framework::of(nest) != nullptr) {
    visit(nest);
  } else {
    for (const py::handle field : fieldsOf(nest)) {
      within([&] { descend(nest.attr(field)); }, [&] { return fieldStep(field); });
    }
  }
}

Target describeTarget(py::handle object) {
  const Blocks* blocks = Blocks::from(object);
  Target target{hold(object), blocks ? blocks->describe() : Framework::of(object)->describe(object),
                blocks};
  const auto refuse = [](const char* reason) {
    throw Misplaced{errorClass("MismatchError"), reason};
  };
  if (!isMutable(target.tensor.framework->kind())) refuse("this framework's tensors are immutable");
  if ((target.tensor.traits & kReadOnly) != 0) refuse("the array is read-only");
  if (blocks != nullptr && blocks->repeats()) refuse("a row is named twice");
  const Layout& layout = target.tensor.layout;
  for (size_t i = 0; i < layout.shape.size() && !layout.empty(); i++) {
    if (layout.shape[i] > 1 && layout.strides[i] == 0) refuse("its elements share memory");
  }
  return target;
}

}  // namespace

Wish::Wish(py::handle into, py::handle device, bool allowPickle) : allowPickle_(allowPickle) {
  if (!device.is_none()) {
    const py::tuple parsed =
        py::module_::import("tensorpipe._frameworks").attr("parse_device")(device);
    device_ = parsed[0].cast<bool>() ? Device::kGpu : Device::kCpu;
    gpuIndex_ = parsed[1];
  }
  if (into.is_none()) return;
  into_ = hold(into);
  try {
    forEachTensor(into,
                  [&](py::handle object) { targets_[object.ptr()] = describeTarget(object); });
  } catch (const Misplaced& misplaced) {
    misplaced.raise("cannot receive into");
  }
  const bool container =
      PyDict_Check(into.ptr()) || PyList_Check(into.ptr()) || PyTuple_Check(into.ptr());
  if (targets_.empty() && !container && fieldsOf(into).empty()) {
    raise(PyExc_TypeError, concat("into must be a tensor or a nest of them, not ", typeName(into)));
  }
}

void Wish::refuse(py::handle target, const std::string& reason) const {
  const Misplaced refusal{errorClass("MismatchError"), reason};
  forEachTensor(into_, [&](py::handle object) {
    if (object.is(target)) throw refusal;
  });
  throw refusal;
}

Place Wish::placeFor(Kind kind, bool wasOnGpu) {
  const bool onGpu = device_ == Device::kAsSent ? wasOnGpu : device_ == Device::kGpu;
  if (!onGpu || kind == Kind::kNumpy) return {};
  std::optional<Place>& place = gpus_.at(static_cast<size_t>(kind));
  if (!place) place = Place::of(Framework::of(kind).adapter().attr("gpu")(gpuIndex_));
  return *place;
}

void Wish::pinPlaces() {
  if (device_ == Device::kCpu) return;
  for (const py::handle kind : py::module_::import("tensorpipe._frameworks").attr("using_gpu")()) {
    try {
      placeFor(static_cast<Kind>(kind.cast<int>()), true);
    } catch (py::error_already_set& error) {
      // A missing GPU matters only if the message turns out to need it.
      if (!error.matches(errorClass("MismatchError"))) throw;
    }
  }
}

}  // namespace tensorpipe::python
