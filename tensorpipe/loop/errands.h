#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include <tensorpipe/common/error.h>

namespace tensorpipe::loop {

class Engine;

// A service of the engine for calls that block, such as resolving a name. libuv's own pool would
// outlive the context. Every errand has run by the time the engine has stopped.
class Errands {
 public:
  explicit Errands(Engine& engine) : engine_(engine) {}
  ~Errands();

  // Runs `errand` on another thread, then `done` on the engine. `done` may outlive whoever asked.
  // Fails, and runs neither, if no thread can be started.
  Error run(std::function<void()> errand, std::function<void()> done);

 private:
  void work();

  Engine& engine_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::pair<std::function<void()>, std::function<void()>>> queue_;
  size_t idle_ = 0;
  bool stopping_ = false;
};

}  // namespace tensorpipe::loop
