// The second half of Arrival: turning filled memory into the nest that the caller asked for.
#include "arrival.h"
#include "decoder.h"

namespace tensorpipe::python {
namespace {

// CuPy has no host arrays: NumPy's stand in.
Kind kindAt(Kind kind, const Place& place) {
  return kind == Kind::kCupy && !place.onGpu() ? Kind::kNumpy : kind;
}

void fill(const Target& target, py::handle source) {
  const py::object rows = target.blocks != nullptr ? target.object : py::none();
  target.tensor.framework->adapter().attr("assign")(target.whole(), rows, source,
                                                    target.tensor.place.toPython());
}

// Whether two targets are the same elements of the same memory.
bool coincide(const Target& target, const Target* base, const Entry& entry) {
  if (base == nullptr || target.blocks != nullptr || base->blocks != nullptr) return false;
  if (!target.direct() || target.tensor.data != base->tensor.data + entry.offset) return false;
  return target.tensor.layout.matches(entry.layout);
}

// Runs `step`, whose failure would be the message's fault.
template <class Step>
auto blamingContent(Step step) {
  try {
    try {
      return step();
    } catch (const Misplaced& misplaced) {
      misplaced.raise("cannot receive message");
    }
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    throw Arrival::Refused{std::current_exception()};
  }
}

}  // namespace

py::object Arrival::outline() const {
  const py::object describe = py::module_::import("tensorpipe._frameworks").attr("tensor_info");
  std::vector<py::object> tensors;
  for (const Entry& entry : manifest_.entries) {
    tensors.push_back(describe(static_cast<int>(entry.kind), manifest_.dtypes[entry.dtype].name,
                               toTuple(entry.layout.shape), entry.layout.bytes(), entry.traits));
  }
  try {
    return Decoder(nest(), tensors, blobs_, Decoder::Pickles::kLeave).decode();
  } catch (const Misplaced& misplaced) {
    misplaced.raise("cannot peek at message");
  }
}

py::object Arrival::deliver(Wish& wish) {
  const std::vector<Entry>& entries = manifest_.entries;
  Targets targets = match(wish);
  targets.resize(entries.size());
  blamingContent([&] { checkTypes(targets); });

  std::vector<py::object> tensors(entries.size());
  for (size_t i = 0; i < entries.size(); i++) {
    if (entries[i].form == Entry::Form::kOwner) tensors[i] = buildOwner(i, targets[i], wish);
  }
  for (const Entry::Form form : {Entry::Form::kView, Entry::Form::kRepeat}) {
    for (size_t i = 0; i < entries.size(); i++) {
      const Entry& entry = entries[i];
      if (entry.form != form) continue;
      const Target* baseTarget = targets[entry.base];
      const bool inPlace = baseTarget != nullptr && tensors[entry.base].is(baseTarget->object);
      if (inPlace && targets[i] != nullptr && coincide(*targets[i], baseTarget, entry)) {
        tensors[i] = targets[i]->object;
      } else if (form == Entry::Form::kView) {
        tensors[i] = blamingContent([&] { return buildView(entry, tensors[entry.base]); });
      } else {
        tensors[i] = tensors[entry.base];
      }
    }
  }

  if (wish.into()) fillTargets(tensors, targets);
  return blamingContent([&] { return decode(tensors, targets, wish); });
}

// Imports each framework that is needed, and makes sure that it has the dtype.
void Arrival::checkTypes(const Targets& targets) const {
  const Entry* checked = nullptr;
  for (size_t i = 0; i < targets.size(); i++) {
    const Entry& entry = manifest_.entries[i];
    if (targets[i] != nullptr) continue;
    if (checked != nullptr && checked->kind == entry.kind && checked->dtype == entry.dtype)
      continue;
    dtypeIn(Framework::of(kindAt(entry.kind, {})), entry);
    checked = &entry;
  }
}

// With a target, this gives that target if it is already filled, or else what to fill it from.
py::object Arrival::buildOwner(size_t index, const Target* target, Wish& wish) {
  const Entry& entry = manifest_.entries[index];
  const Slot& slot = slots_[index];
  const Kind kind = target != nullptr ? target->tensor.framework->kind() : entry.kind;
  py::object tensor = slot.tensor;
  Place place = slot.place;

  if (slot.isTarget) {
    if (target != nullptr && target->object.is(tensor)) return tensor;
    // The receive that named this target gave up, so the bytes must not stay only there.
    const Blocks* blocks = Blocks::from(tensor);
    const py::object whole = blocks != nullptr ? blocks->tensor() : tensor;
    const py::handle adapter = Framework::of(whole)->adapter();
    tensor =
        blocks != nullptr ? adapter.attr("gather")(whole, tensor) : adapter.attr("copy")(whole);
    if (target == nullptr && !entry.layout.empty()) {
      tensor = Framework::of(kindAt(kind, place)).adapter().attr("adopt")(tensor);
    }
  } else if (!tensor) {
    Memory memory = slot.memory;
    if (slot.view) {
      const auto view = std::make_shared<share::View>(*slot.view);
      memory = {{view, view->data()}, view->size(), Place::of(view->device())};
    }
    place = memory.place;
    const bool fits = !(place.onGpu() && kind == Kind::kNumpy);
    Framework& framework = Framework::of(kindAt(fits ? kind : entry.kind, place));
    tensor = blamingContent(
        [&] { return framework.wrap(memory, *dtypeIn(framework, entry), entry.layout); });
    if (slot.view && target == nullptr && !wish.namesDevice()) return tensor;
  }
  if (target != nullptr) return tensor;

  const Place wanted = wish.placeFor(kind, (entry.traits & kOnGpu) != 0);
  if (place == wanted) return tensor;
  return Framework::of(kind).adapter().attr("relocate")(tensor, wanted.toPython());
}

py::object Arrival::buildView(const Entry& entry, py::handle base) const {
  Framework& framework = *Framework::of(base);
  return framework.adapter().attr("view")(base, entry.offset, dtypeIn(framework, entry)->object,
                                          toTuple(entry.layout.shape),
                                          toTuple(entry.layout.strides));
}

void Arrival::fillTargets(std::vector<py::object>& tensors, const Targets& targets) {
  py::list changed;
  for (size_t i = 0; i < targets.size(); i++) {
    const Target* target = targets[i];
    if (target == nullptr) continue;
    if (!tensors[i].is(target->object)) fill(*target, tensors[i]);
    tensors[i] = target->object;
    if (target->tensor.framework->kind() == Kind::kTorch) {
      changed.append(target->whole());
    }
  }
  if (!changed.empty()) Framework::of(Kind::kTorch).adapter().attr("note_change")(changed);
}

py::object Arrival::decode(std::vector<py::object>& tensors, const Targets& targets,
                           const Wish& wish) const {
  const std::vector<Entry>& entries = manifest_.entries;
  for (size_t i = 0; i < entries.size(); i++) {
    const Entry& entry = entries[i];
    if (targets[i] != nullptr || entry.form == Entry::Form::kRepeat) continue;
    if (entry.kind == Kind::kTorch && (entry.traits & (kRequiresGrad | kParameter)) != 0) {
      tensors[i] = Framework::of(entry.kind).adapter().attr("restore")(tensors[i], entry.traits);
    }
  }
  for (size_t i = 0; i < entries.size(); i++) {
    if (targets[i] == nullptr && entries[i].form == Entry::Form::kRepeat) {
      tensors[i] = tensors[entries[i].base];
    }
  }
  using Pickles = Decoder::Pickles;
  return Decoder(nest(), tensors, blobs_, wish.allowPickle() ? Pickles::kLoad : Pickles::kRefuse)
      .decode();
}

}  // namespace tensorpipe::python
