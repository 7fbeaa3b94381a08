#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace tensorpipe::test {

// Runs work in order, on a thread that exists only while there is some. It is never destroyed.
class FakeStream {
 public:
  explicit FakeStream(int device) : device_(device) {}

  int device() const { return device_; }

  void enqueue(std::function<void()> work) {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    if (enqueued_++ == finished_) std::thread([this] { run(); }).detach();
  }

  // A point after all that was enqueued.
  uint64_t mark() {
    const std::lock_guard lock(mutex_);
    return enqueued_;
  }

  bool passed(uint64_t mark) {
    const std::lock_guard lock(mutex_);
    return finished_ >= mark;
  }

  void synchronize() {
    std::unique_lock lock(mutex_);
    progress_.wait(lock, [this, mark = enqueued_] { return finished_ >= mark; });
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    while (!queue_.empty()) {
      std::function<void()> work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      std::exchange(work, nullptr)();
      lock.lock();
      finished_++;
      progress_.notify_all();
    }
  }

  const int device_;
  std::mutex mutex_;
  std::condition_variable progress_;
  std::deque<std::function<void()>> queue_;
  uint64_t enqueued_ = 0;
  uint64_t finished_ = 0;
};

}  // namespace tensorpipe::test
