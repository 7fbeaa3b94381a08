#pragma once

#include <random>

#include "device.h"

namespace compare {

// One message's tensors, each an allocation of its own, as a framework's would be.
class Slot {
 public:
  Slot(const Shape& shape, bool misaligned) : sizes_(shape.sizes) {
    const size_t offset = misaligned ? 3 : 0;
    for (const size_t size : sizes_) {
      data_.push_back(memory_.emplace_back(device::allocate(offset + size)).get() + offset);
    }
  }

  size_t tensors() const { return sizes_.size(); }
  char* data(size_t tensor) const { return data_[tensor]; }
  size_t size(size_t tensor) const { return sizes_[tensor]; }

  // Marks both ends of the message with its number. On a GPU, that is left to the stream.
  void stamp(uint64_t sequence) {
    if (sequence < kCheckedMessages) forEachBlock(sequence, device::copy);
    mark(markOf(sequence));
  }

  void stampLast() { mark(kLastMark); }

  // False for the message that ends a run. It is one call, so that a GPU is waited for once.
  bool verifyUnlessLast(uint64_t sequence) const {
    char atHead = 0;
    char atTail = 0;
    device::copy(&atHead, head(), 1);
    device::copy(&atTail, tail(), 1);
    device::finishCopies();
    if (atHead == kLastMark) return false;
    if (atHead != markOf(sequence) || atTail != atHead) fail("a message is out of order");
    if (sequence < kCheckedMessages) verifyEveryByte(sequence);
    return true;
  }

  void verify(uint64_t sequence) const {
    if (!verifyUnlessLast(sequence)) fail("the run ended early");
  }

 private:
  static constexpr size_t kBlock = 1 << 20;
  static constexpr char kLastMark = 127;

  static char markOf(uint64_t sequence) { return static_cast<char>(sequence % kLastMark); }
  char* head() const { return data_.front(); }
  char* tail() const { return data_.back() + sizes_.back() - 1; }

  void mark(char value) {
    device::copy(head(), &value, 1);
    device::copy(tail(), &value, 1);
  }

  void verifyEveryByte(uint64_t sequence) const {
    std::vector<char> seen;
    forEachBlock(sequence, [&](const char* block, const char* noise, size_t size) {
      seen.resize(size);
      device::copy(seen.data(), block, size);
      device::finishCopies();
      const size_t from = block == head() ? 1 : 0;
      const size_t to = block + size - 1 == tail() ? size - 1 : size;
      if (from < to && std::memcmp(seen.data() + from, noise + from, to - from) != 0) {
        fail("a byte arrived wrong");
      }
    });
  }

  // Pairs each block with the bytes that it holds in that message.
  template <class Visit>
  void forEachBlock(uint64_t sequence, Visit visit) const {
    static const std::vector<char> noise = [] {
      std::vector<char> bytes(2 * kBlock);
      std::generate(bytes.begin(), bytes.end(), std::minstd_rand());
      return bytes;
    }();
    for (size_t tensor = 0; tensor < tensors(); tensor++) {
      for (size_t at = 0; at < size(tensor); at += kBlock) {
        const size_t start = (sequence * 104729 + tensor * 7919 + at / kBlock * 31) % kBlock;
        visit(data(tensor) + at, noise.data() + start, std::min(kBlock, size(tensor) - at));
      }
    }
  }

  std::vector<size_t> sizes_;
  std::vector<device::Memory> memory_;
  std::vector<char*> data_;
};

inline std::vector<Slot> makeSlots(const Case& c, size_t count) {
  std::vector<Slot> slots;
  while (slots.size() < count) slots.emplace_back(c.shape, c.has("misaligned"));
  return slots;
}

}  // namespace compare
