#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/loop/poller.h>

namespace tensorpipe::loop {

// Spreads large copies over the usable cores. It is a service of the engine, which takes slices
// itself between its other work, so one core needs no thread. Threads start on first need.
class CopyPool final : public Poller {
 public:
  using Slice = std::function<Error(size_t index)>;

  explicit CopyPool(Engine& engine);
  ~CopyPool() override;

  // How many slices can run at once.
  unsigned width() const { return width_; }

  // Runs slice(0) to slice(count - 1) on any thread. Each should take well under a millisecond.
  // After an error the rest are skipped. `done` runs on the engine, never inside this call.
  void run(size_t count, Slice slice, std::function<void(const Error&)> done);

 private:
  struct Job;

  bool poll() override;
  Armed arm() override;
  bool runOneSlice(std::unique_lock<std::mutex>& lock, size_t thread);
  void work(size_t thread);

  const unsigned width_;
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  std::condition_variable wanted_;
  std::deque<std::shared_ptr<Job>> jobs_;
  bool stopping_ = false;
};

}  // namespace tensorpipe::loop
