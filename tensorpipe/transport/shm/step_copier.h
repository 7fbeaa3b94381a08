#pragma once

#include <array>

#include <tensorpipe/common/pieces.h>

namespace tensorpipe::transport::shm {

// Copies a step into a ring, with ordinary stores or with stores that go past the cache.
//
// Between cores that share a cache the first are twice as fast. Between cores that do not, a line
// crosses faster through memory than from cache to cache, by up to three times. Threads move, so
// both ways are timed now and then.
class StepCopier {
 public:
  // `target` is on a cache line, and may be written up to the end of its last one.
  void copy(Cursor& source, char* target, size_t bytes);

 private:
  unsigned steps_ = 0;
  bool streams_ = false;
  // Recent nanoseconds a byte, of ordinary and of streaming stores.
  std::array<float, 2> cost_{};
};

// Orders every store so far before every later load and store.
void fence();

}  // namespace tensorpipe::transport::shm
