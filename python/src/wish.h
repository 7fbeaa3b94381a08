#pragma once

#include <array>
#include <optional>
#include <unordered_map>

#include "blocks.h"

namespace tensorpipe::python {

// A tensor, or Blocks, in the caller's `into`.
struct Target {
  py::object object;
  // With Blocks, the whole tensor.
  Tensor tensor;
  const Blocks* blocks = nullptr;

  const py::object& whole() const { return blocks != nullptr ? blocks->tensor() : object; }
  // The shape that it takes.
  Layout layout() const { return blocks != nullptr ? blocks->gathered(tensor) : tensor.layout; }
  // Whether writing to `tensor.data` changes the caller's tensor.
  bool direct() const { return tensor.object.is(whole()); }
};

// How a caller wants a message.
class Wish {
 public:
  // Each tensor on the kind of device that it came from.
  Wish() = default;
  Wish(py::handle into, py::handle device, bool allowPickle);

  bool allowPickle() const { return allowPickle_; }
  // Null if it is not given.
  py::handle into() const { return into_; }
  const std::unordered_map<PyObject*, Target>& targets() const { return targets_; }
  // Throws Misplaced at the place of one of the targets.
  [[noreturn]] void refuse(py::handle target, const std::string& reason) const;

  // Where a new tensor belongs.
  Place placeFor(Kind kind, bool wasOnGpu);
  bool namesDevice() const { return device_ != Device::kAsSent; }
  // Notes this thread's current GPUs and streams, for a receive that another thread will finish.
  void pinPlaces();

 private:
  enum class Device { kAsSent, kCpu, kGpu };

  py::object into_;
  std::unordered_map<PyObject*, Target> targets_;
  Device device_ = Device::kAsSent;
  // None for the current one.
  py::object gpuIndex_ = py::none();
  std::array<std::optional<Place>, kKinds> gpus_;
  bool allowPickle_ = false;
};

}  // namespace tensorpipe::python
