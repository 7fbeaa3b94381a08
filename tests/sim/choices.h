#pragma once

#include <cstdint>
#include <random>
#include <span>

namespace tensorpipe::test {

// Every decision of a run: from a fuzzer's bytes while they last, and then from a seed.
class Choices {
 public:
  explicit Choices(uint64_t seed, std::span<const uint8_t> script = {})
      : random_(seed), script_(script) {}

  bool scriptIsOver() const { return script_.empty(); }

  uint64_t below(uint64_t bound) {
    if (script_.empty()) return random_() % bound;
    uint64_t value = 0;
    for (uint64_t rest = bound - 1; rest > 0 && !script_.empty(); rest >>= 8) {
      value = value << 8 | script_.front();
      script_ = script_.subspan(1);
    }
    return value % bound;
  }

  bool oneIn(uint64_t count) { return below(count) == count - 1; }

  // Below two to the `bits`, with every order of magnitude as likely as the next.
  uint64_t size(unsigned bits) { return below(uint64_t{1} << below(bits + 1)); }

 private:
  std::mt19937_64 random_;
  std::span<const uint8_t> script_;
};

}  // namespace tensorpipe::test
