#pragma once

#include <cstring>
#include <memory>
#include <random>

#include "harness.h"

namespace compare {

// One message's tensors, each an allocation of its own, as a framework's would be.
class Slot {
 public:
  Slot(const Shape& shape, bool misaligned) : sizes_(shape.sizes) {
    const size_t offset = misaligned ? 3 : 0;
    for (const size_t size : sizes_) {
      data_.push_back(memory_.emplace_back(new char[offset + size]()).get() + offset);
    }
  }

  size_t tensors() const { return sizes_.size(); }
  char* data(size_t tensor) const { return data_[tensor]; }
  size_t size(size_t tensor) const { return sizes_[tensor]; }

  // Marks both ends of the message with its number.
  void stamp(uint64_t sequence) {
    if (sequence < kCheckedMessages) {
      forEachBlock(sequence, [](char* block, const char* noise, size_t size) {
        std::memcpy(block, noise, size);
      });
    }
    head() = tail() = markOf(sequence);
  }

  void stampLast() { head() = tail() = kLastMark; }
  bool isLast() const { return head() == kLastMark; }

  void verify(uint64_t sequence) const {
    if (head() != markOf(sequence) || tail() != markOf(sequence)) fail("a message is out of order");
    if (sequence >= kCheckedMessages) return;
    forEachBlock(sequence, [this](const char* block, const char* noise, size_t size) {
      const size_t from = block == &head() ? 1 : 0;
      const size_t to = block + size - 1 == &tail() ? size - 1 : size;
      if (from < to && std::memcmp(block + from, noise + from, to - from) != 0) {
        fail("a byte arrived wrong");
      }
    });
  }

 private:
  static constexpr size_t kBlock = 1 << 20;
  static constexpr char kLastMark = 127;

  static char markOf(uint64_t sequence) { return static_cast<char>(sequence % kLastMark); }
  char& head() const { return *data_.front(); }
  char& tail() const { return data_.back()[sizes_.back() - 1]; }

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
  std::vector<std::unique_ptr<char[]>> memory_;
  std::vector<char*> data_;
};

inline std::vector<Slot> makeSlots(const Case& c, size_t count) {
  std::vector<Slot> slots;
  while (slots.size() < count) slots.emplace_back(c.shape, c.has("misaligned"));
  return slots;
}

}  // namespace compare
