// The GPU thresholds. The figures are from an H100; docs/benchmarks.md describes the machine.
#pragma once

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::tuning {

// Copying.

// A launch costs 25 us, and a copy of its own about 6.
constexpr size_t kMostSingleCopies = 4;
constexpr size_t kCopiesPerLaunch = size_t{1} << 16;
// Without a batch kernel, the engine looks at its other work after this many calls.
constexpr size_t kSingleCopiesPerTurn = 256;
// The batch kernel counts a copy's bytes in 32 bits.
constexpr size_t kLongestCopy = 1024 * kMiB;
// CUB gives 512 entries to one thread block, so the list is spread out with empty entries, up to
// this length and stride. That takes 256 copies of 4 KiB from 202 us to 29.
constexpr unsigned kSpreadEntries = 1U << 18;
constexpr unsigned kWidestSpreadShift = 6;
constexpr size_t kQueuesPerDevice = 4;
// Waiting copies are joined up to this size, and this much of a pipe's short messages is on offer
// at once, so that a stream of them switches a shared GPU less often.
constexpr size_t kLargestJointCopy = 256 * kMiB;
constexpr size_t kMostJointMessages = 64;
// How long the first batch waits to see that the device is not stalled.
constexpr auto kIdleDeviceWait = 1ms;
// A fence that passes this soon had no real work before it. It takes 10 us behind a tiny copy.
constexpr auto kPromptFence = 50us;
// Up to this size, a copy to the host and back (16 us) beats one through a shared buffer (26 us).
constexpr size_t kLocatorLoadBytes = 32 * kKiB;

// Mapping a sender's allocations. Opening and closing one costs as much as packing 600 MiB, but is
// paid once for memory that is sent again and again.

constexpr size_t kSmallestMappedAllocation = 1 * kMiB;
constexpr size_t kSmallestMappedShare = 512 * kKiB;
constexpr size_t kShareMappedAtOnce = 128 * kMiB;
// A smaller share is mapped when it is sent this often, each within this time of the last.
constexpr unsigned kSendsBeforeMapping = 5;
constexpr auto kRepeatTime = 100ms;
constexpr auto kMappingIdleTime = 150ms;
// A sender that freed mapped memory packs for this long, by when the peer has unmapped it.
constexpr auto kChurnPause = 1s;
// The engine spends 0.3 ms on each.
constexpr size_t kNewMappingsPerChunk = 64;
constexpr size_t kMappingsPerPipe = 1024;
// How long a way of sharing device memory is left alone after it failed.
constexpr auto kSharingPause = 10s;

// Staging. The caps are for each context, device and kind of buffer. Past one, a pipe still gets
// one buffer, so that no pipe waits for another.

// Each further chunk costs two switches of the GPU between the processes, of 135 us each.
constexpr size_t kDeviceStagingBytes = 1024 * kMiB;
constexpr size_t kSmallestDeviceChunk = 16 * kMiB;
// What is packed before the receiver asks stays staged for as long as it does not read.
constexpr size_t kLargestGuessedPack = 256 * kMiB;
// Staging takes at most this fraction of the device's free memory.
constexpr size_t kFreeMemoryDivisor = 4;
constexpr auto kFreeMemoryAge = 100ms;
constexpr auto kDeviceStagingIdleTime = 300ms;
constexpr size_t kPinnedStagingBytes = 256 * kMiB;
constexpr size_t kSharedChunkBytes = 8 * kMiB;
constexpr size_t kWireChunkBytes = 4 * kMiB;
constexpr size_t kHostChunksInFlight = 6;

// Giving memory back.

constexpr auto kReclaimInterval = 5ms;
// For this long a release waits for an idle device; after it, for one that makes progress.
constexpr auto kReclaimPatience = 300ms;

}  // namespace tensorpipe::tuning
