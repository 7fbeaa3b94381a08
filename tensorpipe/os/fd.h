#pragma once

#include <atomic>
#include <functional>
#include <utility>

#include <tensorpipe/common/error.h>

namespace tensorpipe::os {

// Owns a descriptor. A forked child closes every Fd at once, or it would keep its parent's
// connections open and hide the parent's death.
class TP_VISIBLE Fd {
 public:
  Fd() = default;
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), generation_(other.generation_) {}
  Fd& operator=(Fd&& other) noexcept;
  ~Fd() { reset(); }

  // Calls `open`, which must not block and must set close-on-exec, with forks held off. If that
  // returns -1, the result is empty and errno is kept.
  static Fd open(const std::function<int()>& open);

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }
  void reset();

 private:
  int fd_ = -1;
  unsigned generation_ = 0;
};

extern constinit std::atomic<unsigned> forksSeen;

// Differs between a process and its forked child. An object keeps the value that it was made under
// to tell that it has been inherited.
inline unsigned forkGeneration() {
  return forksSeen.load(std::memory_order_relaxed);
}

}  // namespace tensorpipe::os
