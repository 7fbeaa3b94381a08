// Messages whose every byte follows from a seed, in any kind of memory.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include <gtest/gtest.h>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::test {

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;
constexpr size_t kGiB = 1024 * kMiB;

// A kind of memory for tensors. This one is the host's. The copies are over when they return.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual std::shared_ptr<char> allocate(size_t bytes) const;
  // `pointer` is null for an empty tensor.
  virtual Buffer wrap(char* pointer) const { return CpuBuffer{pointer}; }
  virtual void copyIn(char* target, const char* hostSource, size_t bytes) const;
  virtual void copyOut(char* hostTarget, const char* source, size_t bytes) const;
};

const Memory& hostMemory();

struct Shape {
  std::vector<size_t> tensors;
  std::vector<size_t> payloads;
  // Of the message's own metadata, beyond the seed that it starts with.
  size_t metadataBytes = 0;

  static Shape of(const Descriptor& descriptor);
};

// The seed of the parcel that has this metadata.
uint64_t seedOf(const std::string& metadata);

// The buffers of one message, unaligned and with guard bytes between them. Empty ones are null.
class Parcel {
 public:
  // Filled from the seed, to be sent.
  static Parcel filled(const Shape& shape, uint64_t seed, const Memory& memory = hostMemory());
  // Scribbled over, to receive the filled parcel of the same shape and seed.
  static Parcel blank(const Shape& shape, uint64_t seed, const Memory& memory = hostMemory());

  Message& message() { return message_; }
  const Message& message() const { return message_; }
  Allocation allocation() const;

  // Overwrites the buffers, as a caller does who has got them back.
  void scribble() const { paint(false); }

  testing::AssertionResult isDescribedBy(const Descriptor& descriptor) const;
  // Both also check the guard bytes.
  testing::AssertionResult isIntact() const { return shows(true); }
  testing::AssertionResult isScribbled() const { return shows(false); }

 private:
  // Buffers in one allocation.
  struct Slab {
    struct Span {
      size_t offset;
      size_t length;
      uint64_t seed;
    };

    Slab(const std::vector<size_t>& lengths, uint64_t seed, const Memory& memory);
    char* pointer(size_t index) const;
    // What the bytes from `offset` on should be.
    void render(bool filled, size_t offset, char* window, size_t bytes) const;

    const Memory* memory;
    std::vector<Span> spans;
    size_t size = 0;
    std::shared_ptr<char> base;
  };

  Parcel(const Shape& shape, uint64_t seed, const Memory& memory);
  void paint(bool filled) const;
  testing::AssertionResult shows(bool filled) const;

  Slab payloads_;
  Slab tensors_;
  Message message_;
};

}  // namespace tensorpipe::test
