// PyTorch tensors, through DLPack's exchange interface. That needs no header or library of
// PyTorch's, so one build serves every version. Those that lack it are left to the adapter.
#include "framework.h"

namespace tensorpipe::python {
namespace {

class Torch final : public Framework {
 public:
  Torch() : Framework(Kind::kTorch) {
    const py::object capsule = py::getattr(tensorType_, "__dlpack_c_exchange_api__", py::none());
    if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return;
    const auto* exchange =
        static_cast<const dlpack::Exchange*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
    if (exchange->major == dlpack::kMajorVersion && exchange->look != nullptr) exchange_ = exchange;
  }

  Tensor describe(py::handle object) override {
    const py::handle type = py::type::handle_of(object);
    const bool parameter = type.is(parameterType_);
    if (exchange_ == nullptr || !(parameter || type.is(tensorType_))) {
      return Framework::describe(object);
    }
    dlpack::Tensor seen{};
    if (exchange_->look(object.ptr(), &seen) != 0) {
      PyErr_Clear();
      return Framework::describe(object);
    }
    if (!isKnown(seen.device.type)) return Framework::describe(object);

    Tensor tensor{.object = hold(object), .framework = this};
    locate(seen, seen.type.bits * seen.type.lanes / 8, tensor);
    // FSDP frees storages under their views, whose address is then only their offset.
    const auto offset = call(object, storageOffset_).cast<int64_t>() * tensor.layout.itemSize;
    if (reinterpret_cast<intptr_t>(tensor.data) <= offset) return Framework::describe(object);
    // These are flags on a view: its bytes are not its values.
    if (asks(object, isNegated_) || (seen.type.code == dlpack::kComplex && asks(object, isConj_))) {
      return Framework::describe(object);
    }
    tensor.dtype = dtypeOf(object.attr(dtype_));
    if (tensor.dtype->itemSize != tensor.layout.itemSize) return Framework::describe(object);
    if (parameter) tensor.traits |= kParameter;
    if (object.attr(requiresGrad_).ptr() == Py_True) tensor.traits |= kRequiresGrad;
    return tensor;
  }

  py::object wrap(const Memory& memory, const DType& dtype, const Layout& layout) override {
    if (!exchanges(dtype)) return Framework::wrap(memory, dtype, layout);
    return adopt(memory.lendTo(layout, dtype.code));
  }

  Tensor allocate(const Place& place, const std::shared_ptr<const DType>& dtype,
                  const Layout& layout) override {
    if (!exchanges(*dtype) || !layout.rowMajor()) return Framework::allocate(place, dtype, layout);
    dlpack::Tensor like{.device = {place.type, place.index},
                        .dimensions = static_cast<int32_t>(layout.shape.size()),
                        .type = dtype->code,
                        .shape = const_cast<int64_t*>(layout.shape.data())};
    dlpack::Versioned* made = nullptr;
    // The adapter meets the same failure, and raises PyTorch's own error for it.
    if (exchange_->allocate(&like, &made, nullptr, [](void*, const char*, const char*) {}) != 0) {
      return Framework::allocate(place, dtype, layout);
    }
    Tensor tensor{.framework = this, .dtype = dtype};
    locate(made->tensor, dtype->itemSize, tensor);
    tensor.object = adopt(made);
    return tensor;
  }

 private:
  static constexpr const char* kCapsuleName = "dlpack_exchange_api";

  static bool isKnown(dlpack::DeviceType type) {
    return type == dlpack::kCpu || type == dlpack::kCuda || type == dlpack::kRocm;
  }

  static py::object call(py::handle tensor, py::handle method) {
    return own(PyObject_CallMethodNoArgs(tensor.ptr(), method.ptr()));
  }

  static bool asks(py::handle tensor, py::handle method) {
    return call(tensor, method).ptr() == Py_True;
  }

  bool exchanges(const DType& dtype) const { return exchange_ != nullptr && dtype.code.lanes != 0; }

  py::object adopt(dlpack::Versioned* tensor) const {
    void* object = nullptr;
    if (exchange_->toObject(tensor, &object) != 0) throw py::error_already_set();
    return own(static_cast<PyObject*>(object));
  }

  void locate(const dlpack::Tensor& seen, int64_t itemSize, Tensor& tensor) const {
    tensor.data = static_cast<char*>(seen.data) + seen.offset;
    Layout& layout = tensor.layout;
    layout.itemSize = itemSize;
    layout.shape.assign(seen.shape, seen.shape + seen.dimensions);
    if (seen.strides == nullptr) {
      layout.makeRowMajor();
    } else {
      layout.strides.assign(seen.strides, seen.strides + seen.dimensions);
      for (int64_t& stride : layout.strides) stride *= itemSize;
    }
    if (seen.device.type == dlpack::kCpu) return;
    tensor.traits |= kOnGpu;
    tensor.place = {seen.device.type, seen.device.index};
    if (exchange_->currentStream(seen.device.type, seen.device.index, &tensor.place.stream) != 0) {
      throw py::error_already_set();
    }
  }

  const py::handle tensorType_ = imported("torch", "Tensor");
  const py::handle parameterType_ = imported("torch.nn", "Parameter");
  const py::handle dtype_ = interned("dtype");
  const py::handle requiresGrad_ = interned("requires_grad");
  const py::handle storageOffset_ = interned("storage_offset");
  const py::handle isNegated_ = interned("is_neg");
  const py::handle isConj_ = interned("is_conj");
  const dlpack::Exchange* exchange_ = nullptr;
};

}  // namespace

std::unique_ptr<Framework> makeTorch() {
  return std::make_unique<Torch>();
}

}  // namespace tensorpipe::python
