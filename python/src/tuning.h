// The binding's limits and thresholds. docs/python.md states the limits.
#pragma once

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::tuning {

// Limits.

constexpr int kDeepestNest = 256;
constexpr size_t kMostDimensions = 64;
constexpr size_t kDefaultSpillBytes = 1024 * kMiB;
constexpr size_t kDefaultPoolBytes = 1024 * kMiB;

// Waiting.

// How late Ctrl-C may be noticed.
constexpr auto kWaitSlice = 100ms;
// A send that has waited this long takes incoming messages into the spill. Sends that travel in
// one frame are over by then.
constexpr auto kSendPatience = 500us;
// How often pipes try again that had stopped taking messages in for want of room.
constexpr auto kStirInterval = kWaitSlice;
// How long a sender with an object to pickle waits to hear whether the peer accepts that.
constexpr auto kGreetingTime = 1s;

// Sizes.

// From here on, bytes and strings are sent from where they lie, not copied into the encoded nest.
constexpr size_t kSmallestBlob = 256 * kKiB;
// Below this, malloc recycles memory without page faults.
constexpr size_t kSmallestPooled = 1 * kKiB;
constexpr size_t kSmallestMapped = 256 * kKiB;
constexpr size_t kHugePage = 2 * kMiB;
// Shorter rows of tp.blocks are gathered by the framework, which beats describing each one.
constexpr size_t kSmallestHostRow = 1 * kKiB;
constexpr size_t kSmallestGpuRow = 64 * kKiB;
constexpr size_t kMostRows = size_t{1} << 17;

}  // namespace tensorpipe::tuning
