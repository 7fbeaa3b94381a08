#include <tests/support/parcel.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace tensorpipe::test {
namespace {

constexpr size_t kGuardBytes = 19;
constexpr char kScribble = '\xee';
constexpr size_t kWindowBytes = 256 * kKiB;
// A prime, so that no chunk or ring size is a multiple of it.
constexpr size_t kPeriod = 65521;

// Patterns are copied out of this, since sanitizers check a memcpy far faster than a loop.
const std::string kNoise = [] {
  std::minstd_rand random(1);
  std::string noise(kPeriod, '\0');
  for (char& byte : noise) byte = static_cast<char>(random() >> 8);
  return noise;
}();

void copyPattern(uint64_t seed, size_t position, char* target, size_t bytes) {
  size_t phase = (seed * 7919 + position) % kPeriod;
  while (bytes > 0) {
    const size_t run = std::min(bytes, kPeriod - phase);
    std::memcpy(target, kNoise.data() + phase, run);
    target += run;
    bytes -= run;
    phase = 0;
  }
}

std::string patternText(uint64_t seed, size_t bytes) {
  std::string text(bytes, '\0');
  copyPattern(seed, 0, text.data(), bytes);
  return text;
}

template <class Described, class Sent>
bool sameLengthsAndMetadata(const std::vector<Described>& described,
                            const std::vector<Sent>& sent) {
  return std::equal(described.begin(), described.end(), sent.begin(), sent.end(),
                    [](const Described& a, const Sent& b) {
                      return a.length == b.length && a.metadata == b.metadata;
                    });
}

}  // namespace

std::shared_ptr<char> Memory::allocate(size_t bytes) const {
  return {new char[bytes], std::default_delete<char[]>()};
}

void Memory::copyIn(char* target, const char* hostSource, size_t bytes) const {
  std::memcpy(target, hostSource, bytes);
}

void Memory::copyOut(char* hostTarget, const char* source, size_t bytes) const {
  std::memcpy(hostTarget, source, bytes);
}

const Memory& hostMemory() {
  static const Memory kHost;
  return kHost;
}

Shape Shape::of(const Descriptor& descriptor) {
  Shape shape;
  for (const auto& tensor : descriptor.tensors) shape.tensors.push_back(tensor.length);
  for (const auto& payload : descriptor.payloads) shape.payloads.push_back(payload.length);
  shape.metadataBytes = descriptor.metadata.size() - descriptor.metadata.find(' ') - 1;
  return shape;
}

uint64_t seedOf(const std::string& metadata) {
  return std::stoull(metadata);
}

Parcel::Slab::Slab(const std::vector<size_t>& lengths, uint64_t seed, const Memory& memory)
    : memory(&memory) {
  if (lengths.empty()) return;
  size = kGuardBytes;
  for (const size_t length : lengths) {
    spans.push_back({size, length, seed * 1009 + spans.size()});
    size += length + kGuardBytes;
  }
  base = memory.allocate(size);
}

char* Parcel::Slab::pointer(size_t index) const {
  return spans[index].length > 0 ? base.get() + spans[index].offset : nullptr;
}

void Parcel::Slab::render(bool filled, size_t offset, char* window, size_t bytes) const {
  std::memset(window, kScribble, bytes);
  if (!filled) return;
  auto span = std::partition_point(spans.begin(), spans.end(), [&](const Span& candidate) {
    return candidate.offset + candidate.length <= offset;
  });
  for (; span != spans.end() && span->offset < offset + bytes; ++span) {
    const size_t from = std::max(span->offset, offset);
    const size_t to = std::min(span->offset + span->length, offset + bytes);
    copyPattern(span->seed, from - span->offset, window + (from - offset), to - from);
  }
}

Parcel::Parcel(const Shape& shape, uint64_t seed, const Memory& memory)
    : payloads_(shape.payloads, 2 * seed, hostMemory()),
      tensors_(shape.tensors, 2 * seed + 1, memory) {
  message_.metadata = std::to_string(seed) + " " + patternText(seed, shape.metadataBytes);
  for (size_t i = 0; i < shape.payloads.size(); i++) {
    message_.payloads.push_back(
        {payloads_.pointer(i), shape.payloads[i], patternText(seed + i, i % 4)});
  }
  for (size_t i = 0; i < shape.tensors.size(); i++) {
    message_.tensors.push_back({memory.wrap(tensors_.pointer(i)), shape.tensors[i], nullopt,
                                patternText(seed + i, i % 7)});
  }
}

Parcel Parcel::filled(const Shape& shape, uint64_t seed, const Memory& memory) {
  Parcel parcel(shape, seed, memory);
  parcel.paint(true);
  return parcel;
}

Parcel Parcel::blank(const Shape& shape, uint64_t seed, const Memory& memory) {
  Parcel parcel(shape, seed, memory);
  parcel.paint(false);
  return parcel;
}

Allocation Parcel::allocation() const {
  Allocation allocation;
  for (const auto& payload : message_.payloads) allocation.payloads.push_back({payload.data});
  for (const auto& tensor : message_.tensors) allocation.tensors.push_back({tensor.buffer});
  return allocation;
}

void Parcel::paint(bool filled) const {
  for (const Slab* slab : {&payloads_, &tensors_}) {
    std::string window(std::min(slab->size, kWindowBytes), '\0');
    for (size_t offset = 0; offset < slab->size; offset += kWindowBytes) {
      const size_t bytes = std::min(kWindowBytes, slab->size - offset);
      slab->render(filled, offset, window.data(), bytes);
      slab->memory->copyIn(slab->base.get() + offset, window.data(), bytes);
    }
  }
}

testing::AssertionResult Parcel::shows(bool filled) const {
  for (const Slab* slab : {&payloads_, &tensors_}) {
    std::string expected(std::min(slab->size, kWindowBytes), '\0');
    std::string actual = expected;
    for (size_t offset = 0; offset < slab->size; offset += kWindowBytes) {
      const size_t bytes = std::min(kWindowBytes, slab->size - offset);
      slab->render(filled, offset, expected.data(), bytes);
      slab->memory->copyOut(actual.data(), slab->base.get() + offset, bytes);
      if (expected == actual) continue;
      const auto wrong = std::mismatch(expected.begin(), expected.end(), actual.begin()).first;
      return testing::AssertionFailure()
             << "byte " << offset + (wrong - expected.begin()) << " of " << slab->size << " in the "
             << (slab == &tensors_ ? "tensors" : "payloads") << " of message "
             << seedOf(message_.metadata) << " is wrong";
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult Parcel::isDescribedBy(const Descriptor& descriptor) const {
  return testing::AssertionResult(descriptor.metadata == message_.metadata &&
                                  sameLengthsAndMetadata(descriptor.payloads, message_.payloads) &&
                                  sameLengthsAndMetadata(descriptor.tensors, message_.tensors))
         << "expected message " << seedOf(message_.metadata) << ", and the descriptor starts with "
         << testing::PrintToString(descriptor.metadata.substr(0, 20));
}

}  // namespace tensorpipe::test
