// Two protocol machines over a fake link, with no thread, clock or I/O.
#pragma once

#include <functional>

#include <tests/sim/choices.h>

namespace tensorpipe::test {

enum class Peers {
  kHonest,
  // The link also changes bytes, and slips in frames of its own.
  kHostile,
};

// One run: random calls, closes and deaths for as long as `goOn` says, then everything is read, and
// then both sides close. It throws if a rule of the contract is broken, or nothing moves.
void simulate(Choices& choices, Peers peers, const std::function<bool()>& goOn);

}  // namespace tensorpipe::test
