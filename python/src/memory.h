// Where bytes lie, whichever framework they belong to.
#pragma once

#include <memory>

#include <tensorpipe/common/buffer.h>

#include "dlpack.h"
#include "interpreter.h"
#include "layout.h"

namespace tensorpipe::python {

struct Place {
  dlpack::DeviceType type = dlpack::kCpu;
  int index = 0;
  void* stream = nullptr;

  static Place of(const Device& device);
  // From the adapters' form: None for the host, or (device type, index, stream).
  static Place of(py::handle place);

  bool onGpu() const { return type != dlpack::kCpu; }
  bool sameDevice(const Place& other) const { return type == other.type && index == other.index; }
  bool operator==(const Place&) const = default;

  Device device() const;
  py::object toPython() const;
  // Raises if the module was built without the toolkit of this kind of GPU.
  Buffer buffer(void* data) const;
};

// Memory of the library's, for a tensor to be built on.
struct Memory {
  std::shared_ptr<void> data;
  size_t size = 0;
  Place place;

  // A DLPack tensor that keeps the memory alive.
  dlpack::Versioned* lendTo(const Layout& layout, dlpack::DataType type) const;
  py::capsule capsule(const Layout& layout, dlpack::DataType type) const;
};

// Each is defined only in a build with that toolkit.
Buffer cudaBuffer(void* data, void* stream);
Buffer hipBuffer(void* data, void* stream);

}  // namespace tensorpipe::python
