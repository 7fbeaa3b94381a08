#pragma once

#include <cstddef>
#include <cstring>
#include <new>
#include <stdexcept>
#include <type_traits>
#include <typeinfo>
#include <utility>

#include <tensorpipe/common/cpu_buffer.h>
#include <tensorpipe/common/device.h>

namespace tensorpipe {

class TP_API Accelerator;

// What the library needs to know of a GPU buffer. GPU buffer types return it from deviceMemory().
struct TP_API DeviceMemory {
  Accelerator* accelerator = nullptr;
  void* ptr = nullptr;
  void* stream = nullptr;
};

// Holds a CpuBuffer, a CudaBuffer or a HipBuffer by value. It does not own the memory.
class TP_API Buffer {
 public:
  Buffer() : Buffer(CpuBuffer{}) {}

  template <typename TBuffer, typename = decltype(std::declval<const TBuffer&>().getDevice())>
  Buffer(TBuffer buffer) {  // NOLINT(google-explicit-constructor): implicit in the classic API.
    static_assert(std::is_trivially_copyable_v<TBuffer> && sizeof(TBuffer) <= sizeof(storage_) &&
                      alignof(TBuffer) <= alignof(void*),
                  "a buffer type is a plain struct of at most three words");
    new (storage_) TBuffer(buffer);
    if constexpr (!std::is_same_v<TBuffer, CpuBuffer>) {
      static constexpr Kind kKind{&typeid(TBuffer), &deviceOf<TBuffer>, &memoryOf<TBuffer>};
      kind_ = &kKind;
    }
  }

  // Word by word. A wide load of words that were just stored one by one stalls the processor, and
  // that was a third of the time that a caller took to list a tensor.
  Buffer(const Buffer& other) noexcept { *this = other; }
  // NOLINTNEXTLINE(bugprone-unhandled-self-assignment): memmove handles it.
  Buffer& operator=(const Buffer& other) noexcept {
    kind_ = other.kind_;
    copyWord<0>(other);
    copyWord<1>(other);
    copyWord<2>(other);
    return *this;
  }

  template <typename TBuffer>
  bool holds() const {
    return std::is_same_v<TBuffer, CpuBuffer> ? isCpu()
                                              : !isCpu() && *kind_->type == typeid(TBuffer);
  }

  // Throws std::runtime_error if this holds another type.
  template <typename TBuffer>
  const TBuffer& unwrap() const {
    if (!holds<TBuffer>())
      throw std::runtime_error("tensorpipe::Buffer holds another type of buffer");
    return as<TBuffer>();
  }

  template <typename TBuffer>
  TBuffer& unwrap() {
    return const_cast<TBuffer&>(std::as_const(*this).unwrap<TBuffer>());
  }

  bool isCpu() const { return kind_ == nullptr; }

  Device device() const { return isCpu() ? as<CpuBuffer>().getDevice() : kind_->device(*this); }

  // The accelerator is null for CPU memory, and for a type that the library does not know.
  DeviceMemory deviceMemory() const {
    return isCpu() ? DeviceMemory{nullptr, as<CpuBuffer>().ptr, nullptr} : kind_->memory(*this);
  }

 private:
  struct Kind {
    const std::type_info* type;
    Device (*device)(const Buffer&);
    DeviceMemory (*memory)(const Buffer&);
  };

  template <typename TBuffer, typename = void>
  struct IsGpuBuffer : std::false_type {};
  template <typename TBuffer>
  struct IsGpuBuffer<TBuffer, std::void_t<decltype(&TBuffer::deviceMemory)>> : std::true_type {};

  template <size_t kIndex>
  void copyWord(const Buffer& other) {
    constexpr size_t kAt = kIndex * sizeof(void*);
    std::memmove(storage_ + kAt, other.storage_ + kAt, sizeof(void*));
  }

  template <typename TBuffer>
  const TBuffer& as() const {
    return *std::launder(reinterpret_cast<const TBuffer*>(storage_));
  }

  template <typename TBuffer>
  static Device deviceOf(const Buffer& buffer) {
    return buffer.as<TBuffer>().getDevice();
  }

  template <typename TBuffer>
  static DeviceMemory memoryOf([[maybe_unused]] const Buffer& buffer) {
    if constexpr (IsGpuBuffer<TBuffer>::value) return buffer.as<TBuffer>().deviceMemory();
    return {};
  }

  const Kind* kind_ = nullptr;
  alignas(void*) unsigned char storage_[3 * sizeof(void*)] = {};
};

}  // namespace tensorpipe
