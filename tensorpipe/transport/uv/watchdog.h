#pragma once

#include <chrono>
#include <functional>

#include <tensorpipe/loop/task.h>
#include <tensorpipe/loop/watcher.h>

namespace tensorpipe::transport::uv {

// Notices that a host no longer answers while we have bytes for it, when the kernel sends no
// keepalive. TCP_USER_TIMEOUT would also cut off a stopped peer, whose kernel still answers.
class Watchdog {
 public:
  void open(loop::Engine& engine, int socket, std::chrono::milliseconds patience,
            std::function<void()> onUnreachable);

  // Watches until the socket's bytes have all been acknowledged.
  void ensureRunning() {
    if (!timer_.running()) begin();
  }

 private:
  void begin();
  void schedule();
  void check();

  loop::Engine* engine_ = nullptr;
  int socket_ = -1;
  std::chrono::milliseconds patience_{};
  std::function<void()> onUnreachable_;
  loop::Clock::time_point silentSince_;
  loop::Timer timer_;
};

// Bytes that were written and are not yet sent, and not yet acknowledged.
size_t unsentBytes(int socket);
size_t unacknowledgedBytes(int socket);
// Whether the connection was reset or has timed out.
bool isDead(int socket);

}  // namespace tensorpipe::transport::uv
