#pragma once

#include <vector>

#include <tensorpipe/share/view.h>

#include "manifest.h"
#include "wish.h"

namespace tensorpipe::python {

// One incoming message, from its descriptor until a caller has it. Nothing here changes it for
// good, so that a receive that fails or is cancelled leaves it for the next.
class Arrival {
 public:
  // What deliver throws if the trouble is the message's content, not the caller's wish.
  struct Refused {
    std::exception_ptr reason;
  };

  // Takes the descriptor's metadata.
  explicit Arrival(Descriptor& descriptor);

  const Manifest& manifest() const { return manifest_; }
  // What holding it costs.
  size_t bytes() const { return bytes_; }
  bool hasBlobs() const { return !blobLengths_.empty(); }

  // Provides memory for it, and returns the message to receive into. With no wish it is for the
  // spill, and then never fails for want of a framework or a GPU.
  Message& prepare(Wish* wish, const Descriptor& descriptor);
  void unprepare();
  // Whether some of that memory is a caller's.
  bool fillsTargets() const { return fillsTargets_; }

  // The nest with a TensorInfo for each tensor.
  py::object outline() const;
  // The nest itself, once the memory has been filled.
  py::object deliver(Wish& wish);

 private:
  // Where one owner's bytes are: the library's memory, a view of the peer's, or a tensor.
  struct Slot {
    Memory memory;
    std::unique_ptr<share::View> view;
    py::object tensor;
    Place place;
    // The tensor is a target of the receive that prepared it.
    bool isTarget = false;
  };

  using Targets = std::vector<const Target*>;

  std::string_view nest() const { return std::string_view(metadata_).substr(nestBegin_); }
  Targets match(const Wish& wish) const;
  void checkTarget(const Entry& entry, const Target& target) const;
  std::shared_ptr<const DType> dtypeIn(Framework& framework, const Entry& entry) const;

  bool placeInTarget(const Entry& entry, const Target& target, Slot& slot);
  bool placeOnGpu(const Entry& entry, Kind kind, const Place& place, Slot& slot);
  void addBuffers(const Entry& entry, const Place& place, char* data);

  py::object buildOwner(size_t index, const Target* target, Wish& wish);
  py::object buildView(const Entry& entry, py::handle base) const;
  void checkTypes(const Targets& targets) const;
  static void fillTargets(std::vector<py::object>& tensors, const Targets& targets);
  py::object decode(std::vector<py::object>& tensors, const Targets& targets,
                    const Wish& wish) const;

  std::string metadata_;
  size_t nestBegin_ = 0;
  Manifest manifest_;
  std::vector<size_t> blobLengths_;
  size_t bytes_ = 0;

  std::vector<Slot> slots_;
  std::vector<py::object> blobs_;
  Message message_;
  bool fillsTargets_ = false;
};

}  // namespace tensorpipe::python
