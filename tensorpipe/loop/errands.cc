#include <tensorpipe/loop/errands.h>

#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::loop {
namespace {

// Enough that a few stuck errands do not hold up the others.
constexpr size_t kMostThreads = 8;

}  // namespace

Errands::~Errands() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

Error Errands::run(std::function<void()> errand, std::function<void()> done) {
  const std::lock_guard lock(mutex_);
  if (idle_ <= queue_.size() && threads_.size() < kMostThreads) {
    std::thread thread;
    Error error = os::startThread(
        "tp-errand", [this] { work(); }, thread);
    if (!error) threads_.push_back(std::move(thread));
    if (threads_.empty()) return error;
  }
  queue_.emplace_back(std::move(errand), std::move(done));
  wanted_.notify_one();
  return {};
}

void Errands::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    idle_++;
    wanted_.wait(lock, [this] { return stopping_ || !queue_.empty(); });
    idle_--;
    if (queue_.empty()) return;
    auto [errand, done] = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    errand();
    errand = nullptr;
    engine_.post(std::exchange(done, nullptr));
    lock.lock();
  }
}

}  // namespace tensorpipe::loop
