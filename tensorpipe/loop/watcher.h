// libuv's descriptor watchers and timers, owned in the C++ way. They belong to the engine's holder,
// and may be destroyed from their own callback.
#pragma once

#include <chrono>
#include <functional>

#include <tensorpipe/common/error.h>

namespace tensorpipe::loop {

class Engine;

// Calls back for as long as a descriptor is ready, or broken. Destroy it before the descriptor.
class Watcher {
 public:
  Watcher() = default;
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher() { close(); }

  Error open(Engine& engine, int fd, std::function<void()> onReady);
  // Free if nothing changes.
  void watch(bool readable, bool writable);
  void close();

 private:
  struct Handle;
  Handle* handle_ = nullptr;
};

class Timer {
 public:
  Timer() = default;
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  // Calls back once, in place of whatever was set before.
  void start(Engine& engine, std::chrono::milliseconds delay, std::function<void()> onExpiry);
  void cancel();
  bool running() const { return handle_ != nullptr; }

 private:
  struct Handle;
  Handle* handle_ = nullptr;
};

}  // namespace tensorpipe::loop
