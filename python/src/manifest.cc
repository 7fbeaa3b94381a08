#include "manifest.h"

#include <tensorpipe/common/limits.h>

#include "tuning.h"

namespace tensorpipe::python {
namespace {

// Ends in the format's version.
constexpr std::string_view kMagic = "\x93tp\x01";

void writeEntry(const Entry& entry, Writer& writer) {
  writer.byte(static_cast<uint8_t>(entry.form));
  writer.count(entry.form == Entry::Form::kOwner ? entry.pieces : entry.base);
  if (entry.form == Entry::Form::kRepeat) return;
  if (entry.form == Entry::Form::kView) writer.integer(entry.offset);
  writer.byte(static_cast<uint8_t>(entry.kind));
  writer.byte(entry.traits);
  writer.count(entry.dtype);
  writer.count(entry.layout.shape.size());
  for (const int64_t size : entry.layout.shape) writer.integer(size);
  const bool strided = !entry.layout.rowMajor();
  writer.byte(strided ? 1 : 0);
  if (strided) {
    for (const int64_t stride : entry.layout.strides) writer.integer(stride);
  }
}

Entry readEntry(Reader& reader, const std::vector<Manifest::Type>& dtypes) {
  Entry entry{.form = static_cast<Entry::Form>(reader.byte())};
  if (entry.form > Entry::Form::kRepeat) raiseMalformed("a tensor has an unknown form");
  (entry.form == Entry::Form::kOwner ? entry.pieces : entry.base) = reader.count();
  if (entry.form == Entry::Form::kRepeat) return entry;
  if (entry.form == Entry::Form::kView) entry.offset = reader.integer();
  entry.kind = static_cast<Kind>(reader.byte());
  entry.traits = reader.byte();
  entry.dtype = reader.count();
  if (static_cast<size_t>(entry.kind) >= kKinds || entry.dtype >= dtypes.size()) {
    raiseMalformed("a tensor has an unknown framework or dtype");
  }

  Layout& layout = entry.layout;
  layout.itemSize = dtypes[entry.dtype].itemSize;
  const size_t dimensions = reader.items();
  if (dimensions > tuning::kMostDimensions) raiseMalformed("a tensor has too many dimensions");
  layout.shape.resize(dimensions);
  for (int64_t& size : layout.shape) size = reader.integer();
  const bool strided = reader.byte() != 0;
  layout.strides.resize(dimensions);
  if (strided) {
    for (int64_t& stride : layout.strides) stride = reader.integer();
  }
  if (!layout.sane()) raiseMalformed("a tensor's shape is out of range");
  if (!strided || layout.empty()) layout.makeRowMajor();
  return entry;
}

// Only NumPy has strides that run backwards or split an element, and only in views.
bool isPlain(const Entry& entry) {
  const Layout& layout = entry.layout;
  if (layout.rowMajor() && entry.offset == 0) return true;
  const auto whole = [&](int64_t bytes) {
    return layout.itemSize > 0 && bytes % layout.itemSize == 0;
  };
  return isMutable(entry.kind) && layout.forwards() &&
         (entry.kind == Kind::kNumpy ||
          (whole(entry.offset) && std::ranges::all_of(layout.strides, whole)));
}

void checkOwner(const Entry& entry, const Descriptor& descriptor, size_t& next) {
  const auto bytes = static_cast<size_t>(entry.layout.span().end);
  if (!isPlain(entry)) raiseMalformed("a tensor's strides are invalid");
  if (entry.pieces > descriptor.tensors.size() - next || (entry.pieces == 0) != (bytes == 0) ||
      (bytes != 0 && bytes % entry.pieces != 0)) {
    raiseMalformed("a tensor's shape does not match its buffers");
  }
  for (size_t piece = 0; piece < entry.pieces; piece++) {
    if (descriptor.tensors[next++].length != bytes / entry.pieces) {
      raiseMalformed("a tensor's shape does not match its length");
    }
  }
}

void checkView(const Entry& view, const Entry& base) {
  const Layout::Span span = view.layout.span();
  const int64_t bytes = base.layout.bytes();
  if (base.form != Entry::Form::kOwner || base.kind != view.kind || !isMutable(view.kind) ||
      !base.layout.dense() || !(view.kind == Kind::kNumpy || isPlain(view)) || view.offset < 0 ||
      view.offset > bytes || view.offset + span.begin < 0 || view.offset + span.end > bytes) {
    raiseMalformed("a view does not lie within its base");
  }
}

}  // namespace

void Manifest::write(Writer& writer) const {
  writer.raw(kMagic);
  writer.byte(static_cast<uint8_t>(purpose));
  writer.integer(tag);
  writer.count(dtypes.size());
  for (const Type& type : dtypes) {
    writer.text(type.name);
    writer.integer(type.itemSize);
  }
  writer.count(entries.size());
  for (const Entry& entry : entries) writeEntry(entry, writer);
}

Manifest Manifest::read(Reader& reader, const Descriptor& descriptor) {
  if (reader.left() < kMagic.size() || reader.raw(kMagic.size()) != kMagic) {
    raiseMalformed("it does not come from this version of the Python package");
  }
  Manifest manifest{.purpose = static_cast<Purpose>(reader.byte()), .tag = reader.integer()};
  const auto readCount = [&] {
    const size_t count = reader.items();
    if (count > Limits().tensorsPerMessage) raiseMalformed("it has too many tensors");
    return count;
  };
  manifest.dtypes.resize(readCount());
  for (Type& type : manifest.dtypes) type = {std::string(reader.text()), reader.integer()};
  manifest.entries.resize(readCount());
  for (Entry& entry : manifest.entries) entry = readEntry(reader, manifest.dtypes);

  size_t buffers = 0;
  for (Entry& entry : manifest.entries) {
    if (entry.form == Entry::Form::kOwner) {
      checkOwner(entry, descriptor, buffers);
      continue;
    }
    if (entry.base >= manifest.entries.size() ||
        manifest.entries[entry.base].form == Entry::Form::kRepeat) {
      raiseMalformed("a tensor refers to one that is not there");
    }
    Entry& base = manifest.entries[entry.base];
    base.shared = true;
    if (entry.form == Entry::Form::kView) {
      checkView(entry, base);
    } else {
      entry.kind = base.kind;
      entry.traits = base.traits;
      entry.dtype = base.dtype;
      entry.layout = base.layout;
    }
  }
  if (buffers != descriptor.tensors.size()) raiseMalformed("it has buffers of no tensor");
  return manifest;
}

}  // namespace tensorpipe::python
