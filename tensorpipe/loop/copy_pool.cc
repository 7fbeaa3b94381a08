#include <tensorpipe/loop/copy_pool.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::loop {
namespace {

// A job then goes to the back of the queue, so that a huge copy does not hold up other pipes.
constexpr size_t kSlicesInARow = 32;

}  // namespace

struct CopyPool::Job {
  size_t count;
  Slice slice;
  std::function<void(const Error&)> done;
  size_t started = 0;
  size_t running = 0;
  Error error;
};

CopyPool::CopyPool(Engine& engine)
    : Poller(engine), width_(std::min(os::usableCores(), tuning::kMostCopyThreads)) {}

CopyPool::~CopyPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void CopyPool::run(size_t count, Slice slice, std::function<void(const Error&)> done) {
  if (count == 0) return engine().defer([done = std::move(done)] { done({}); });
  size_t helpers = 0;
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::make_shared<Job>(Job{count, std::move(slice), std::move(done)}));
    // The engine takes one slice itself.
    helpers = std::min<size_t>(width_ - 1, (count - 1) + (jobs_.size() - 1));
  }
  while (threads_.size() < helpers) {
    std::thread thread;
    const auto body = [this] { work(); };
    if (const Error error = os::startThread("tp-copy", body, thread)) {
      logDecision("copying with fewer threads: ", error.what());
      break;
    }
    threads_.push_back(std::move(thread));
  }
  for (size_t woken = 0; woken < helpers; woken++) wanted_.notify_one();
  activate();
}

bool CopyPool::poll() {
  std::unique_lock lock(mutex_);
  return runOneSlice(lock, /*onEngine=*/true);
}

Poller::Armed CopyPool::arm() {
  const std::lock_guard lock(mutex_);
  return jobs_.empty() ? Armed::kYes : Armed::kBusy;
}

bool CopyPool::runOneSlice(std::unique_lock<std::mutex>& lock, bool onEngine) {
  if (jobs_.empty()) return false;
  std::shared_ptr<Job> job = jobs_.front();
  const size_t index = job->started++;
  if (job->started == job->count || job->started % kSlicesInARow == 0) {
    jobs_.pop_front();
    if (job->started < job->count) jobs_.push_back(job);
  }

  job->running++;
  lock.unlock();
  Error error = job->slice(index);
  lock.lock();
  job->running--;
  if (error && !job->error) {
    job->error = std::move(error);
    job->started = job->count;
    std::erase(jobs_, job);
  }
  if (job->started < job->count || job->running > 0) return true;

  // The job's last owner is the engine, so what its functions hold is released there.
  auto finish = [job = std::move(job)] { job->done(job->error); };
  lock.unlock();
  if (onEngine) {
    engine().defer(std::move(finish));
  } else {
    engine().post(std::move(finish));
  }
  lock.lock();
  return true;
}

void CopyPool::work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (!runOneSlice(lock, /*onEngine=*/false)) wanted_.wait(lock);
  }
}

}  // namespace tensorpipe::loop
