#include <tensorpipe/loop/copy_pool.h>

#include <algorithm>

#include <tensorpipe/common/log.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::loop {
namespace {

// A job then goes to the back of the queue, so that a huge copy does not hold up other pipes.
constexpr size_t kSlicesInARow = 32;
constexpr size_t kEngineThread = 0;

}  // namespace

struct CopyPool::Job {
  struct Share {
    size_t next;
    size_t end;
    size_t left() const { return end - next; }
  };

  Job(size_t count, size_t threads, Slice slice, std::function<void(const Error&)> done)
      : slice(std::move(slice)), done(std::move(done)), unstarted(count) {
    for (size_t thread = 0; thread < threads; thread++) {
      shares.push_back({(count * thread + threads - 1) / threads,
                        (count * (thread + 1) + threads - 1) / threads});
    }
  }

  // Each thread has a run of slices, and then helps another from the far end. Threads on
  // neighbouring slices would contend for one page table's lock.
  size_t take(size_t thread) {
    unstarted--;
    if (shares[thread].left() > 0) return shares[thread].next++;
    return --std::ranges::max_element(shares, {}, &Share::left)->end;
  }

  const Slice slice;
  const std::function<void(const Error&)> done;
  std::vector<Share> shares;
  size_t unstarted;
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
  if (count == 0) return engine().post([done = std::move(done)] { done({}); });
  size_t helpers = 0;
  {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::make_shared<Job>(count, width_, std::move(slice), std::move(done)));
    // The engine takes one slice itself.
    helpers = std::min<size_t>(width_ - 1, (count - 1) + (jobs_.size() - 1));
  }
  while (threads_.size() < helpers) {
    std::thread thread;
    const auto body = [this, number = threads_.size() + 1] { work(number); };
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
  return runOneSlice(lock, kEngineThread);
}

Poller::Armed CopyPool::arm() {
  const std::lock_guard lock(mutex_);
  return jobs_.empty() ? Armed::kYes : Armed::kBusy;
}

bool CopyPool::runOneSlice(std::unique_lock<std::mutex>& lock, size_t thread) {
  if (jobs_.empty()) return false;
  std::shared_ptr<Job> job = jobs_.front();
  const size_t index = job->take(thread);
  if (job->unstarted % kSlicesInARow == 0) {
    jobs_.pop_front();
    if (job->unstarted > 0) jobs_.push_back(job);
  }

  job->running++;
  lock.unlock();
  Error error = job->slice(index);
  lock.lock();
  job->running--;
  if (error && !job->error) {
    job->error = std::move(error);
    job->unstarted = 0;
    std::erase(jobs_, job);
  }
  if (job->unstarted > 0 || job->running > 0) return true;

  // The job's last owner is the engine, so what its functions hold is released there.
  auto finish = [job = std::move(job)] { job->done(job->error); };
  lock.unlock();
  engine().post(std::move(finish));
  lock.lock();
  return true;
}

void CopyPool::work(size_t thread) {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    if (!runOneSlice(lock, thread)) wanted_.wait(lock);
  }
}

}  // namespace tensorpipe::loop
