// The thresholds of shareable memory and of lending.
#pragma once

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::tuning {

// A segment is this large, or an eighth of all the others: descriptors grow with the logarithm of
// the memory. On the host, only pages that are touched take memory.
constexpr size_t kSmallestSegment = 64 * kMiB;
constexpr size_t kSegmentShare = 8;

// Freed blocks that keep their pages, on each device. Faulting pages in, in two processes, takes
// ten times as long as copying them.
constexpr size_t kMostSpareBytes = 2048 * kMiB;
constexpr size_t kMostSpareBlocks = 65536;

// Lease::wait polls for this long. Going to sleep costs two wake-ups, which take about as long.
constexpr auto kLeaseSpin = 50us;
// Unless a lease is waited for, receivers wake the lender at most this often.
constexpr auto kReturnsInterval = 20ms;

}  // namespace tensorpipe::tuning
