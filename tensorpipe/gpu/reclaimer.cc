#include <tensorpipe/gpu/reclaimer.h>

#include <algorithm>

#include <tensorpipe/common/log.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::gpu {

struct Reclaimer::Leftovers {
  std::mutex mutex;
  std::list<Batch> batches;
};

Reclaimer::~Reclaimer() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wanted_.notify_one();
  if (thread_.joinable()) thread_.join();
  if (batches_.empty()) return;
  auto& leftovers = os::perProcess<Leftovers>();
  const std::lock_guard lock(leftovers.mutex);
  leftovers.batches.splice(leftovers.batches.end(), batches_);
}

void Reclaimer::add(const Place& place, std::function<void()> release) {
  const std::lock_guard lock(mutex_);
  if (batches_.empty() || batches_.back().place != place) {
    batches_.push_back({place, loop::Clock::now() + tuning::kReclaimPatience});
  }
  batches_.back().releases.push_back(std::move(release));
  wanted_.notify_one();
  if (thread_.joinable()) return;
  {
    auto& leftovers = os::perProcess<Leftovers>();
    const std::lock_guard other(leftovers.mutex);
    batches_.splice(batches_.begin(), leftovers.batches);
  }
  const auto body = [this] { work(); };
  if (const Error error = os::startThread("tp-gpu-reclaim", body, thread_)) {
    logDecision("GPU memory is kept until a thread can be started: ", error.what());
  }
}

// Returns whether the batch was released.
bool Reclaimer::attempt(Batch& batch, bool hurry) {
  Runtime& runtime = runtimeOf(batch.place);
  const bool fresh = !batch.mark;
  if (fresh &&
      (runtime.borrowEvent(batch.place.device, batch.mark) || batch.mark->recordWholeDevice())) {
    // This waits too, but holds up no other thread.
    runtime.synchronizeDevice(batch.place.device);
  } else {
    bool passed = false;
    if (!batch.mark->query(passed) && !passed) return false;
    if (!fresh && !hurry && loop::Clock::now() < batch.patientUntil) {
      batch.mark.reset();
      return false;
    }
  }
  for (const auto& release : batch.releases) release();
  return true;
}

void Reclaimer::work() {
  loop::Deadline giveUpAt = loop::kNever;
  std::unique_lock lock(mutex_);
  while (loop::Clock::now() < giveUpAt) {
    wanted_.wait(lock, [this] { return stopping_ || !batches_.empty(); });
    if (batches_.empty()) return;
    const bool hurry = stopping_;
    if (hurry) giveUpAt = std::min(giveUpAt, loop::Clock::now() + tuning::kReclaimPatience);
    std::list<Batch> taken = std::exchange(batches_, {});
    lock.unlock();
    taken.remove_if([&](Batch& batch) { return attempt(batch, hurry); });
    if (!taken.empty()) std::this_thread::sleep_for(tuning::kReclaimInterval);
    lock.lock();
    batches_.splice(batches_.begin(), taken);
  }
}

}  // namespace tensorpipe::gpu
