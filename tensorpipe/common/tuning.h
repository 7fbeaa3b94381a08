// Every threshold that was chosen by measurement. docs/benchmarks.md describes the machines.
#pragma once

#include <chrono>
#include <cstddef>

namespace tensorpipe::tuning {

using namespace std::chrono_literals;

constexpr size_t kKiB = 1024;
constexpr size_t kMiB = 1024 * kKiB;

// Framing.

// A message with no more host bytes than this travels whole in its own frame. Past it, the round
// trip that asks for the bytes is under 5% of the transfer.
constexpr size_t kInlineMessageBytes = 2 * kMiB;
// Buffers up to this size stay in the frame of a larger message, while together they fit.
constexpr size_t kInlineBufferBytes = 16 * kKiB;
// Inline buffers that average less than this are gathered behind the descriptor in the call.
constexpr size_t kGatherBytes = 256;
// Bulk bytes on the pipe's connection yield to other frames this often.
constexpr size_t kDataFrameBytes = 4 * kMiB;
// Frames wait their turn, and can still be withdrawn, once this much is queued for the connection.
constexpr size_t kWriteAheadBytes = 256 * kKiB;
// What one pipe moves before the engine looks at the others.
constexpr size_t kBytesPerTurn = 256 * kKiB;
// The same while no other is busy. Loopback TCP is 20% faster for it.
constexpr size_t kBytesPerLoneTurn = 4 * kMiB;
// See BulkTurns. With 64 senders over loopback TCP, runs this long are 40% faster than single
// turns.
constexpr size_t kBytesPerBulkRun = 16 * kMiB;
// Copying this much twice costs less than a second system call.
constexpr size_t kTcpReadAhead = 17 * kKiB;
// A run of small frames is read ahead by up to this much.
constexpr size_t kLongestReadAhead = 32 * kKiB;
// A body this long ends such a run, and is read straight into its buffers.
constexpr size_t kShortestDirectBody = 512;
// See FrameWriter::stagger.
constexpr size_t kShortestStaggeredBody = 4 * kKiB;
constexpr size_t kFillerBytes = 256;
// An idle pipe keeps a buffer up to this size.
constexpr size_t kKeptBufferBytes = 32 * kKiB;
// What the recycled operations of one thread may keep: enough for 100,000 tensors a message, whose
// lists would otherwise cost twice as much in page faults as in work.
constexpr size_t kPooledOpBytes = 32 * kMiB;

// The idle policy.

// Polling with no system call. It covers a small message's round trip through shared memory.
constexpr auto kSpinBeforeYield = 3us;
// The longest wait that spinning may cover, with cores to spare and without.
constexpr auto kLongestSpin = 1500us;
constexpr auto kLongestSpinOnFewCores = 300us;
constexpr unsigned kFewCores = 3;
// A yield with nothing else to run takes about 0.3 us.
constexpr auto kYieldThatSwitched = 1200ns;
constexpr auto kYieldThatLostSlice = 1ms;
// After losing a slice, the engine sleeps instead of yielding for this many times as long.
constexpr int kYieldPenalty = 10;
// How often a busy engine looks at its descriptors and timers.
constexpr auto kEventInterval = 20us;
// A source with no traffic for this long stops being polled.
constexpr auto kCoolingInterval = 1ms;
// How long the background thread leaves the engine to blocking callers after one has used it.
constexpr auto kCallerGrace = 1ms;
// The same while other operations are pending, if calls come this close together.
constexpr auto kShortCallerGrace = 200us;
constexpr auto kBackToBackGap = 50us;
constexpr size_t kCallbacksPerTurn = 128;
// Reading the clock costs as much as an empty turn.
constexpr unsigned kTurnsPerClockRead = 16;
// A source that cannot signal is polled after this share of the time that it has been quiet.
constexpr int kNapShare = 8;
constexpr auto kShortestNap = 10us;
constexpr auto kLongestNap = 1ms;

// Shared memory.

constexpr size_t kRingCells = 256;
constexpr size_t kRingBytes = 1 * kMiB;
// A write is published in steps, so that the reader's copy overlaps the writer's.
constexpr size_t kSmallestRingStep = 8 * kKiB;
constexpr size_t kLargestRingStep = 64 * kKiB;
// A body this long follows its head in a step of its own. That takes 4 KiB from 0.58 us to 0.50.
constexpr size_t kShortestTrailingBody = 768;
// An idle ring gives its pages back after this long.
constexpr auto kRingIdleTime = 500ms;

// Copying.

// From this size on a target will not stay in the cache, and streaming stores are faster.
constexpr size_t kStreamingBytes = 16 * kMiB;
constexpr size_t kCopySliceBytes = 512 * kKiB;
// Memory bandwidth runs out before more threads help.
constexpr unsigned kMostCopyThreads = 8;
// Below this average size, pinning each piece costs more than a second copy.
constexpr size_t kSmallestCrossMemoryPiece = 16 * kKiB;

// Lanes.

constexpr size_t kSmallestLaneShare = 1 * kMiB;
constexpr auto kLaneIdleTime = 1s;

}  // namespace tensorpipe::tuning
