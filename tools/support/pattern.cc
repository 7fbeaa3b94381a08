#include <tools/support/pattern.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace tensorpipe::tools {
namespace {

constexpr size_t kBlockBytes = 4096;

// Calls `visit` with each block of `bytes` and the pattern for that block.
template <class Visit>
void forEachBlock(Bytes bytes, uint64_t seed, Visit visit) {
  std::array<uint64_t, kBlockBytes / sizeof(uint64_t)> words;
  uint64_t state = (seed + 1) * 0xd1342543de82ef95;
  while (!bytes.empty()) {
    const size_t length = std::min(bytes.size(), kBlockBytes);
    for (size_t i = 0; i * sizeof(uint64_t) < length; ++i) {
      state += 0x9e3779b97f4a7c15;
      words[i] = state ^ (state >> 29);
    }
    visit(bytes.first(length), Bytes(reinterpret_cast<unsigned char*>(words.data()), length));
    bytes = bytes.subspan(length);
  }
}

}  // namespace

void fillPattern(Bytes bytes, uint64_t seed) {
  forEachBlock(bytes, seed, [](Bytes block, Bytes pattern) {
    std::memcpy(block.data(), pattern.data(), block.size());
  });
}

size_t countOffPattern(Bytes bytes, uint64_t seed) {
  size_t wrong = 0;
  forEachBlock(bytes, seed,
               [&](Bytes block, Bytes pattern) { wrong += countDifferences(block, pattern); });
  return wrong;
}

size_t countDifferences(Bytes actual, Bytes expected) {
  if (std::equal(actual.begin(), actual.end(), expected.begin())) return 0;
  size_t wrong = 0;
  for (size_t i = 0; i < actual.size(); ++i) wrong += actual[i] != expected[i] ? 1 : 0;
  return wrong;
}

}  // namespace tensorpipe::tools
