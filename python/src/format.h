// The bytes that describe a Python message. They are the metadata of the library's message: a
// manifest of the tensors (manifest.h), then the nest, each value a Code and what that implies.
#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "interpreter.h"

namespace tensorpipe::python {

enum class Code : uint8_t {
  kNone,
  kFalse,
  kTrue,
  kInt,
  // Two's complement, little-endian.
  kBigInt,
  kFloat,
  kComplex,
  // These three are a run: twice its length and its bytes, or twice a payload's index and one.
  kStr,
  kBytes,
  kByteArray,
  // A count, then the items.
  kList,
  kTuple,
  kSize,
  kDict,
  // The same, then whether a _metadata follows.
  kOrderedDict,
  // A registered name, a count, then each field's name and value.
  kRecord,
  // A NumPy dtype's name, then the bytes.
  kScalar,
  // The manifest's next tensor.
  kTensor,
  kMemoryView,
  // How many of the manifest's next tensors it holds, then a run.
  kPickle,
};

// The Python half of the format.
inline py::object nestHelper(const char* name) {
  return py::module_::import("tensorpipe._nest").attr(name);
}

class Writer {
 public:
  void byte(uint8_t value) { bytes_.push_back(static_cast<char>(value)); }
  void code(Code value) { byte(static_cast<uint8_t>(value)); }

  void count(uint64_t value) {
    for (; value >= 0x80; value >>= 7) byte(static_cast<uint8_t>(value | 0x80));
    byte(static_cast<uint8_t>(value));
  }

  void integer(int64_t value) {
    count((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
  }

  void real(double value) { raw({reinterpret_cast<const char*>(&value), sizeof(value)}); }
  void raw(std::string_view value) { bytes_.append(value); }

  void text(std::string_view value) {
    count(value.size());
    raw(value);
  }

  std::string& bytes() { return bytes_; }

 private:
  std::string bytes_;
};

// Reads a peer's bytes. Raises ProtocolError at their end.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  size_t left() const { return rest_.size(); }

  uint8_t byte() { return static_cast<uint8_t>(raw(1)[0]); }
  Code code() { return static_cast<Code>(byte()); }

  uint64_t count() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint8_t part = byte();
      value |= static_cast<uint64_t>(part & 0x7f) << shift;
      if (part < 0x80) return value;
    }
    raiseMalformed("a number is too long");
  }

  // A count of things that each take at least a byte.
  size_t items() {
    const uint64_t value = count();
    if (value > left()) raiseMalformed("it counts more items than it has bytes");
    return value;
  }

  int64_t integer() {
    const uint64_t value = count();
    return static_cast<int64_t>((value >> 1) ^ (0 - (value & 1)));
  }

  double real() {
    double value = 0;
    std::memcpy(&value, raw(sizeof(value)).data(), sizeof(value));
    return value;
  }

  std::string_view raw(uint64_t length) {
    if (length > left()) raiseMalformed("it ends early");
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length);
    return value;
  }

  std::string_view text() { return raw(count()); }

 private:
  std::string_view rest_;
};

}  // namespace tensorpipe::python
