#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/pieces.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::channel::cma {

// A random word in the sender's memory. Whoever finds it there after a copy has read the right
// process, and has done so before the sender took its memory back.
class Seal {
 public:
  struct Reference {
    uint64_t address = 0;
    // Inverted, so that a copy of a reference in freed memory never passes for the seal.
    uint64_t complement = 0;
    NOP_STRUCTURE(Reference, address, complement);
  };

  explicit Seal(uint64_t value) : word_(value) {}
  // Sequentially consistent: the seal is gone before any later store to the exposed memory.
  ~Seal() { word_.exchange(0); }

  Reference reference() const { return {reinterpret_cast<uintptr_t>(&word_), ~word_.load()}; }

  static Error check(pid_t sender, const Reference& reference);

 private:
  std::atomic<uint64_t> word_;
};

// Fills `targets` from `sources` in another process: at most IOV_MAX pieces and under 2 GiB.
Error readProcess(pid_t process, Pieces targets, Pieces sources);

}  // namespace tensorpipe::channel::cma
