// What the core calls.
#pragma once

#include <atomic>
#include <cstdint>

#include <tensorpipe/common/inlining.h>
#include <tensorpipe/trace/activity.h>

namespace tensorpipe::trace {

// Subscriptions, and one more if a profiler is there.
extern std::atomic<unsigned> audience;

// An operation is traced if this holds when it is queued.
inline bool enabled() {
  return TP_UNLIKELY(audience.load(std::memory_order_relaxed) != 0);
}

// An operation's span in the profilers that are there.
struct Range {
  uint64_t nvtx = 0;
  uint64_t roctx = 0;
};

// When a traced operation is queued. Any thread.
Range begin(Direction direction);

// When it is done, once for each begin, and before its caller can learn of that.
void report(const Activity& activity, Range range);

// Acts on TP_TRACE and looks for profilers, the first time in each process.
void initFromEnvironment();

}  // namespace tensorpipe::trace
