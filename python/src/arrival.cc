// The first half of Arrival: finding memory for a message. delivery.cc is the second.
#include "arrival.h"

#include <unordered_set>

#include "decoder.h"
#include "pool.h"

namespace tensorpipe::python {
namespace {

std::string summary(const std::string& dtype, const Layout& layout) {
  return concat(printable(dtype), " of shape ", std::string(py::str(toTuple(layout.shape))));
}

}  // namespace

Arrival::Arrival(Descriptor& descriptor) : metadata_(std::move(descriptor.metadata)) {
  Reader reader(metadata_);
  manifest_ = Manifest::read(reader, descriptor);
  nestBegin_ = metadata_.size() - reader.left();

  constexpr size_t kBookkeeping = 512;
  bytes_ = metadata_.size() + kBookkeeping * (1 + manifest_.entries.size());
  for (const auto& tensor : descriptor.tensors) bytes_ += tensor.length;
  for (const auto& payload : descriptor.payloads) {
    blobLengths_.push_back(payload.length);
    bytes_ += payload.length;
  }
}

// The target of each entry: null where a new tensor is wanted. Empty if there is no `into`.
Arrival::Targets Arrival::match(const Wish& wish) const {
  if (!wish.into()) return {};
  Targets targets(manifest_.entries.size());
  std::unordered_set<const Target*> used;
  const auto visit = [&](size_t index, py::handle counterpart) {
    if (counterpart && counterpart.is_none()) return;
    const Entry& entry = manifest_.entries[index];
    const auto found = wish.targets().find(counterpart.ptr());
    if (found == wish.targets().end()) {
      throw Misplaced{errorClass("MismatchError"),
                      concat("it has no tensor for the message's ",
                             summary(manifest_.dtypes[entry.dtype].name, entry.layout))};
    }
    checkTarget(entry, found->second);
    used.insert(targets[index] = &found->second);
  };

  const std::vector<py::object> nothing(std::max(targets.size(), blobLengths_.size()), py::none());
  const std::span<const py::object> absent(nothing);
  try {
    Decoder(nest(), absent.first(targets.size()), absent.first(blobLengths_.size()),
            Decoder::Pickles::kLeave)
        .compare(wish.into(), visit);
    for (const auto& [object, target] : wish.targets()) {
      if (!used.contains(&target)) wish.refuse(object, "the message has no tensor there");
    }
  } catch (const Misplaced& misplaced) {
    misplaced.raise("cannot receive into");
  }
  return targets;
}

void Arrival::checkTarget(const Entry& entry, const Target& target) const {
  const Manifest::Type& type = manifest_.dtypes[entry.dtype];
  const DType& dtype = *target.tensor.dtype;
  const Layout layout = target.layout();
  if (layout.shape == entry.layout.shape && dtype.name == type.name &&
      dtype.itemSize == type.itemSize) {
    return;
  }
  throw Misplaced{errorClass("MismatchError"),
                  concat("it is ", summary(dtype.name, layout), ", but the message has ",
                         summary(type.name, entry.layout))};
}

std::shared_ptr<const DType> Arrival::dtypeIn(Framework& framework, const Entry& entry) const {
  auto dtype = framework.dtypeNamed(manifest_.dtypes[entry.dtype].name);
  if (dtype->itemSize != entry.layout.itemSize) raiseMalformed("a dtype has the wrong size");
  return dtype;
}

Message& Arrival::prepare(Wish* wish, const Descriptor& descriptor) {
  unprepare();
  const Targets targets = wish != nullptr ? match(*wish) : Targets();
  for (const size_t length : blobLengths_) {
    blobs_.push_back(own(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(length))));
    message_.payloads.push_back({PyBytes_AS_STRING(blobs_.back().ptr()), length});
  }

  Wish asSent;
  slots_.resize(manifest_.entries.size());
  message_.tensors.reserve(descriptor.tensors.size());
  for (size_t i = 0; i < slots_.size(); i++) {
    const Entry& entry = manifest_.entries[i];
    if (entry.form != Entry::Form::kOwner) continue;
    Slot& slot = slots_[i];
    const Target* target = targets.empty() ? nullptr : targets[i];
    if (target != nullptr && placeInTarget(entry, *target, slot)) continue;

    const auto bytes = static_cast<size_t>(entry.layout.span().end);
    if (entry.pieces == 1 && isMutable(entry.kind) &&
        descriptor.tensors[message_.tensors.size()].lent) {
      slot.view = std::make_unique<share::View>();
      message_.tensors.push_back({slot.view->target(), bytes});
      continue;
    }

    const bool wasOnGpu = (entry.traits & kOnGpu) != 0;
    if (target != nullptr) {
      if (placeOnGpu(entry, target->tensor.framework->kind(), target->tensor.place, slot)) continue;
    } else {
      try {
        const Place place = (wish != nullptr ? *wish : asSent).placeFor(entry.kind, wasOnGpu);
        if (placeOnGpu(entry, entry.kind, place, slot)) continue;
      } catch (py::error_already_set& error) {
        // Host memory always serves. If the trouble lasts, delivery meets it again.
        if (!error.matches(PyExc_Exception)) throw;
        if (wish != nullptr && error.matches(errorClass("MismatchError"))) throw;
      }
    }
    slot.memory = {pool::allocate(bytes), bytes};
    addBuffers(entry, {}, static_cast<char*>(slot.memory.data.get()));
  }
  return message_;
}

void Arrival::unprepare() {
  fillsTargets_ = false;
  message_ = {};
  std::exchange(slots_, {});
  std::exchange(blobs_, {});
}

bool Arrival::placeInTarget(const Entry& entry, const Target& target, Slot& slot) {
  const Tensor& tensor = target.tensor;
  if (!target.direct()) return false;
  if (target.blocks == nullptr) {
    if (!entry.layout.dense() || !tensor.layout.matches(entry.layout)) return false;
    addBuffers(entry, tensor.place, tensor.data);
  } else {
    const std::vector<int64_t>& rows = target.blocks->indices();
    if (entry.shared || entry.pieces != rows.size() || !entry.layout.rowMajor() ||
        !Blocks::rowsAreDense(tensor)) {
      return false;
    }
    for (const int64_t row : rows) {
      message_.tensors.push_back({tensor.place.buffer(tensor.data + row * tensor.layout.strides[0]),
                                  entry.layout.bytes() / rows.size()});
    }
  }
  slot = {.tensor = target.object, .place = tensor.place, .isTarget = true};
  fillsTargets_ = true;
  return true;
}

bool Arrival::placeOnGpu(const Entry& entry, Kind kind, const Place& place, Slot& slot) {
  if (!place.onGpu()) return false;
  Framework& framework = Framework::of(kind);
  Tensor made = framework.allocate(place, dtypeIn(framework, entry), entry.layout);
  if (!made.object || !made.place.onGpu() || !made.layout.matches(entry.layout)) return false;
  addBuffers(entry, made.place, made.data);
  slot = {.tensor = std::move(made.object), .place = made.place};
  return true;
}

void Arrival::addBuffers(const Entry& entry, const Place& place, char* data) {
  if (entry.pieces == 0) return;
  const size_t length = entry.layout.span().end / entry.pieces;
  for (size_t piece = 0; piece < entry.pieces; piece++) {
    message_.tensors.push_back({place.buffer(data + piece * length), length});
  }
}

}  // namespace tensorpipe::python
