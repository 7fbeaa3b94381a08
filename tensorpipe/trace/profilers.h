#pragma once

#include <atomic>
#include <cstdint>

#include <tensorpipe/trace/hooks.h>

namespace tensorpipe::trace {

// NVTX and ROCTX. No GPU library is linked: each is reached only if its profiler runs the process.
class Profilers {
 public:
  // Once, before any range is opened.
  void find();
  bool any() const { return nvtx_ || roctxStart_ != nullptr; }

  Range open(Direction direction) const;
  void close(Range range) const;

 private:
  void findRoctx();

  bool nvtx_ = false;
  uint64_t (*roctxStart_)(const char*) = nullptr;
  void (*roctxStop_)(uint64_t) = nullptr;
};

}  // namespace tensorpipe::trace
