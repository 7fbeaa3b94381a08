#pragma once

#include <cstring>
#include <vector>

#include <tensorpipe/core/lending.h>
#include <tests/support/side.h>

namespace tensorpipe::test {

template <class Block>
char* bytesOf(const Block& block) {
  return static_cast<char*>(block.data());
}

inline share::Memory filledMemory(size_t size, char mark) {
  share::Memory memory;
  REQUIRE_OK(share::Memory::allocate(size, memory));
  std::memset(memory.data(), mark, size);
  return memory;
}

inline bool holdsOnly(const void* data, size_t size, char mark) {
  const auto* bytes = static_cast<const char*>(data);
  return size > 0 && bytes[0] == mark && std::memcmp(bytes, bytes + 1, size - 1) == 0;
}

template <class Block>
bool holdsOnly(const Block& block, char mark) {
  return holdsOnly(block.data(), block.size(), mark);
}

// For parcels.
inline const Memory& shareableMemory() {
  struct Shareable final : Memory {
    std::shared_ptr<char> allocate(size_t bytes) const override {
      share::Memory memory;
      REQUIRE_OK(share::Memory::allocate(bytes, memory));
      return {bytesOf(memory), [memory](char*) mutable { memory = {}; }};
    }
  };
  static const Shareable kMemory;
  return kMemory;
}

inline share::View borrowOne(Side& side) {
  share::BorrowedMessage message;
  REQUIRE_OK(share::borrow(*side.pipe, message));
  if (!message.views.at(0)) giveUp("the tensor was not lent");
  return message.views[0];
}

inline Message messageOf(const std::vector<share::Memory>& blocks) {
  Message message;
  for (const share::Memory& block : blocks) {
    message.tensors.push_back({.buffer = CpuBuffer{block.data()}, .length = block.size()});
  }
  return message;
}

}  // namespace tensorpipe::test
