// libnop encoding, with a reader that trusts no length.
#pragma once

#include <cstring>
#include <limits>
#include <string>
#include <string_view>

#include <nop/serializer.h>
#include <nop/structure.h>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe::wire {

// libnop writes a small number as itself. That case is taken first, so that it needs no jump.
template <class T>
constexpr bool kIsNumber = std::is_unsigned_v<T> && !std::is_same_v<T, bool>;
constexpr auto kLargestInOneByte = static_cast<uint8_t>(nop::EncodingByte::PositiveFixIntMax);

// NOLINTBEGIN(readability-identifier-naming): libnop names the methods of readers and writers.

// Writes to memory that the caller has made large enough.
class RawWriter {
 public:
  explicit RawWriter(char* at) : at_(at) {}

  char* position() const { return at_; }

  template <class T>
  void put(const T& value) {
    if constexpr (kIsNumber<T>) {
      if (TP_LIKELY(value <= kLargestInOneByte)) return void(*at_++ = static_cast<char>(value));
    }
    (void)nop::Encoding<T>::Write(value, this);
  }

  nop::Status<void> Write(uint8_t byte) { return Write(&byte, &byte + 1); }

  template <class T>
  nop::Status<void> Write(const T* begin, const T* end) {
    const size_t bytes = static_cast<size_t>(end - begin) * sizeof(T);
    if (bytes > 0) std::memcpy(at_, begin, bytes);
    at_ += bytes;
    return {};
  }

 private:
  char* at_;
};

// libnop asks Ensure before it sizes a string or a vector of numbers, and grows other vectors one
// decoded element at a time. So memory grows only with the bytes that really arrived.
class BoundedReader {
 public:
  explicit BoundedReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view rest() const { return rest_; }

  template <class T>
  [[nodiscard]] bool get(T& value) {
    if constexpr (kIsNumber<T>) {
      if (TP_LIKELY(!rest_.empty() && static_cast<uint8_t>(rest_.front()) <= kLargestInOneByte)) {
        value = static_cast<uint8_t>(rest_.front());
        rest_.remove_prefix(1);
        return true;
      }
    }
    return static_cast<bool>(nop::Encoding<T>::Read(&value, this));
  }

  nop::Status<void> Ensure(size_t bytes) const {
    if (bytes > rest_.size()) return nop::ErrorStatus::ReadLimitReached;
    return {};
  }

  nop::Status<void> Read(uint8_t* byte) { return Read(byte, byte + 1); }

  template <class T>
  nop::Status<void> Read(T* begin, T* end) {
    const size_t bytes = static_cast<size_t>(end - begin) * sizeof(T);
    if (bytes > rest_.size()) return nop::ErrorStatus::ReadLimitReached;
    if (bytes > 0) std::memcpy(begin, rest_.data(), bytes);
    rest_.remove_prefix(bytes);
    return {};
  }

 private:
  std::string_view rest_;
};

// NOLINTEND(readability-identifier-naming)

template <class T>
void appendEncoded(const T& value, std::string& bytes) {
  const size_t start = bytes.size();
  bytes.resize(start + nop::Encoding<T>::Size(value));
  RawWriter(bytes.data() + start).put(value);
}

template <class T>
std::string encode(const T& value) {
  std::string bytes;
  appendEncoded(value, bytes);
  return bytes;
}

// False unless `bytes` are exactly one T.
template <class T>
[[nodiscard]] bool decode(std::string_view bytes, T& value) {
  BoundedReader reader(bytes);
  return reader.get(value) && reader.rest().empty();
}

}  // namespace tensorpipe::wire
