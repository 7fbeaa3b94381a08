#include "memory.h"

namespace tensorpipe::python {
namespace {

// A DLPack tensor of either generation, with what it points to.
template <class Header>
struct Exported {
  Header header{};
  std::shared_ptr<void> data;
  std::vector<int64_t> sizes;

  static Header* make(const Memory& memory, const Layout& layout, dlpack::DataType type) {
    auto* made = new Exported{.data = memory.data};
    made->sizes.reserve(2 * layout.shape.size() + 1);
    made->sizes = layout.shape;
    for (const int64_t stride : layout.strides) made->sizes.push_back(stride / layout.itemSize);
    made->header.tensor = {.data = memory.data.get(),
                           .device = {memory.place.type, memory.place.index},
                           .dimensions = static_cast<int32_t>(layout.shape.size()),
                           .type = type,
                           .shape = made->sizes.data(),
                           .strides = made->sizes.data() + layout.shape.size()};
    made->header.context = made;
    made->header.release = [](Header* header) { delete static_cast<Exported*>(header->context); };
    return &made->header;
  }
};

}  // namespace

Place Place::of(const Device& device) {
  if (device.type == kCpuDeviceType) return {};
  return {device.type == kHipDeviceType ? dlpack::kRocm : dlpack::kCuda, device.index};
}

Place Place::of(py::handle place) {
  if (place.is_none()) return {};
  const auto [type, index, stream] = place.cast<std::tuple<int, int, py::int_>>();
  return {static_cast<dlpack::DeviceType>(type), index, PyLong_AsVoidPtr(stream.ptr())};
}

Device Place::device() const {
  if (!onGpu()) return {kCpuDeviceType, 0};
  return {type == dlpack::kRocm ? kHipDeviceType : kCudaDeviceType, index};
}

py::object Place::toPython() const {
  if (!onGpu()) return py::none();
  return py::make_tuple(static_cast<int>(type), index, reinterpret_cast<uintptr_t>(stream));
}

Buffer Place::buffer(void* data) const {
  if (!onGpu()) return CpuBuffer{data};
#ifdef TP_PYTHON_CUDA
  if (type == dlpack::kCuda) return cudaBuffer(data, stream);
#endif
#ifdef TP_PYTHON_HIP
  if (type == dlpack::kRocm) return hipBuffer(data, stream);
#endif
  raise(PyExc_RuntimeError,
        concat("tensorpipe was built without ", type == dlpack::kRocm ? "HIP" : "CUDA",
               ": install it again where that toolkit is, or use CPU tensors"));
}

dlpack::Versioned* Memory::lendTo(const Layout& layout, dlpack::DataType type) const {
  dlpack::Versioned* made = Exported<dlpack::Versioned>::make(*this, layout, type);
  made->major = dlpack::kMajorVersion;
  made->minor = dlpack::kMinorVersion;
  return made;
}

py::capsule Memory::capsule(const Layout& layout, dlpack::DataType type) const {
  // A consumer renames the capsule, and then releases the tensor itself.
  const auto releaseIfUnused = [](PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor") == 0) return;
    auto* managed = static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule, "dltensor"));
    managed->release(managed);
  };
  return own(PyCapsule_New(Exported<dlpack::Managed>::make(*this, layout, type), "dltensor",
                           releaseIfUnused));
}

}  // namespace tensorpipe::python
