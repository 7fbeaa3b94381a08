#include "parcel.h"

#include <tuple>

#include <tensorpipe/share/registry.h>

#include "tuning.h"

namespace tensorpipe::python {
namespace {

bool lendsItsSpan(const Tensor& tensor) {
  if (!isMutable(tensor.framework->kind()) || !tensor.layout.forwards()) return false;
  return tensor.place.onGpu() || share::contains(tensor.data, tensor.layout.span().end);
}

bool sendsRowByRow(const Blocks& blocks, const Tensor& whole) {
  const size_t rows = blocks.indices().size();
  const size_t least = whole.place.onGpu() ? tuning::kSmallestGpuRow : tuning::kSmallestHostRow;
  return rows > 0 && rows <= tuning::kMostRows && Blocks::rowsAreDense(whole) &&
         static_cast<size_t>(blocks.gathered(whole).bytes()) / rows >= least;
}

}  // namespace

Parcel::Parcel(Encoded encoded, int64_t tag, bool lending) : encoded_(std::move(encoded)) {
  std::vector<Leaf>& leaves = encoded_.leaves;
  manifest_.tag = tag;
  manifest_.entries.resize(leaves.size());
  message_.tensors.reserve(leaves.size());
  if (leaves.size() > 1) findTies();

  for (size_t i = 0; i < leaves.size(); i++) {
    Entry& entry = manifest_.entries[i];
    Tensor& tensor = leaves[i].tensor;
    entry.kind = tensor.framework->kind();
    entry.traits = tensor.traits & ~kReadOnly;
    entry.dtype = indexOf(*tensor.dtype);
    if (entry.form == Entry::Form::kOwner) addOwner(leaves[i], entry, lending && !entry.shared);
  }
  for (Entry* twin : twins_) twin->layout = manifest_.entries[twin->base].layout;

  for (const Blob& blob : encoded_.blobs) {
    message_.payloads.push_back({const_cast<char*>(blob.bytes.data()), blob.bytes.size()});
  }
  Writer writer;
  writer.bytes().reserve(64 + 16 * leaves.size() + encoded_.nest.size());
  manifest_.write(writer);
  writer.raw(encoded_.nest);
  message_.metadata = std::move(writer.bytes());
}

Message Parcel::greeting(bool allowPickle) {
  using Purpose = Manifest::Purpose;
  Writer writer;
  Manifest{allowPickle ? Purpose::kGreetingThatAllowsPickle : Purpose::kGreeting}.write(writer);
  return {.metadata = std::move(writer.bytes())};
}

// Finds the tensors that lie within another one of the message. In address order, with the widest
// first, each can only lie within the dense tensor before it that reaches furthest.
void Parcel::findTies() {
  struct Key {
    const char* begin;
    int64_t minusLength;
    bool gappy;
    const PyObject* object;
    size_t index;

    auto operator<=>(const Key&) const = default;
  };
  std::vector<Key> keys;
  keys.reserve(encoded_.leaves.size());
  for (size_t i = 0; i < encoded_.leaves.size(); i++) {
    const auto& [object, tensor] = encoded_.leaves[i];
    if (tensor.layout.empty() || Blocks::from(object) != nullptr) continue;
    const Layout::Span span = tensor.layout.span();
    keys.push_back(
        {tensor.data + span.begin, span.begin - span.end, !tensor.layout.dense(), object.ptr(), i});
  }
  std::sort(keys.begin(), keys.end());

  const auto endOf = [](const Key* key) { return key->begin - key->minusLength; };
  const Key* cover = nullptr;
  const Key* previous = nullptr;
  for (const Key& key : keys) {
    const bool covered = cover != nullptr && endOf(&key) <= endOf(cover);
    const bool touches = covered || (previous != nullptr && previous->begin == key.begin);
    const bool tied = touches && tie(key.index, previous->index, covered ? cover->index : SIZE_MAX);
    if (!tied && !key.gappy && !covered) cover = &key;
    previous = &key;
  }
}

bool Parcel::tie(size_t index, size_t previous, size_t cover) {
  Entry& entry = manifest_.entries[index];
  const Tensor& tensor = encoded_.leaves[index].tensor;
  const auto refer = [&](Entry::Form form, size_t base) {
    entry.form = form;
    entry.base = base;
    manifest_.entries[base].shared = true;
    return true;
  };
  const auto akin = [&](const Tensor& other) {
    return other.framework == tensor.framework && other.place.sameDevice(tensor.place);
  };

  const Entry& before = manifest_.entries[previous];
  const size_t first = before.form == Entry::Form::kRepeat ? before.base : previous;
  if (encoded_.leaves[first].object.is(encoded_.leaves[index].object)) {
    return refer(Entry::Form::kRepeat, first);
  }

  const bool canView = isMutable(tensor.framework->kind());
  if (cover != SIZE_MAX && canView && akin(encoded_.leaves[cover].tensor)) {
    const int64_t offset = tensor.data - encoded_.leaves[cover].tensor.data;
    if (tensor.framework->kind() == Kind::kNumpy ||
        (tensor.layout.forwards() && offset % tensor.layout.itemSize == 0)) {
      entry.offset = offset;
      entry.layout = tensor.layout;
      return refer(Entry::Form::kView, cover);
    }
  }

  const Entry& firstEntry = manifest_.entries[first];
  const size_t owner = firstEntry.form == Entry::Form::kView ? firstEntry.base : first;
  const Tensor& twin = encoded_.leaves[owner].tensor;
  if (!akin(twin) || twin.data != tensor.data || twin.dtype != tensor.dtype ||
      !twin.layout.matches(tensor.layout)) {
    return false;
  }
  twins_.push_back(&entry);
  return refer(canView ? Entry::Form::kView : Entry::Form::kRepeat, owner);
}

void Parcel::addOwner(Leaf& leaf, Entry& entry, bool lending) {
  Tensor& tensor = leaf.tensor;
  Framework& framework = *tensor.framework;
  if (const Blocks* blocks = Blocks::from(leaf.object)) {
    entry.traits &= kOnGpu;
    if (sendsRowByRow(*blocks, tensor)) return addRows(*blocks, tensor, entry);
    tensor = framework.describe(framework.adapter().attr("gather")(blocks->tensor(), leaf.object));
  }
  if (!tensor.layout.dense() && !(lending && lendsItsSpan(tensor))) {
    tensor = framework.describe(framework.adapter().attr("copy")(tensor.object));
  }
  entry.layout = std::move(tensor.layout);
  if (entry.layout.empty()) return;
  // NumPy leaves any stride on a dimension of one element.
  for (int64_t& stride : entry.layout.strides) stride = std::abs(stride);
  entry.pieces = 1;
  addBuffer(tensor.place, tensor.data, entry.layout.span().end);
}

void Parcel::addRows(const Blocks& blocks, const Tensor& whole, Entry& entry) {
  entry.layout = blocks.gathered(whole);
  entry.pieces = blocks.indices().size();
  const size_t rowBytes = entry.layout.bytes() / entry.pieces;
  for (const int64_t row : blocks.indices()) {
    addBuffer(whole.place, whole.data + row * whole.layout.strides[0], rowBytes);
  }
}

void Parcel::addBuffer(const Place& place, char* data, size_t length) {
  message_.tensors.push_back({place.buffer(data), length});
}

size_t Parcel::indexOf(const DType& dtype) {
  auto& dtypes = manifest_.dtypes;
  if (!dtypes.empty() && dtypes[0].name == dtype.name) return 0;
  if (!dtypes.empty()) {
    const auto [found, added] = dtypeIndices_.try_emplace(dtype.name, dtypes.size());
    if (!added) return found->second;
  }
  dtypes.push_back({dtype.name, dtype.itemSize});
  return dtypes.size() - 1;
}

}  // namespace tensorpipe::python
