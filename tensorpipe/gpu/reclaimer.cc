#include <tensorpipe/gpu/reclaimer.h>

#include <algorithm>
#include <atomic>

#include <tensorpipe/common/log.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::gpu {

namespace {

// Stands in where the runtime has no event for a whole device. Its thread waits in a call that
// holds up no other, and is left behind if the device stays stalled.
class DeviceWait final : public Event {
 public:
  explicit DeviceWait(const Place& place) : place_(place) {}
  ~DeviceWait() override {
    if (thread_.joinable()) *over_ ? thread_.join() : thread_.detach();
  }

  Error record(void* /*stream*/) override { return recordWholeDevice(); }

  Error recordWholeDevice() override {
    const auto wait = [place = place_, over = over_] {
      runtimeOf(place).synchronizeDevice(place.device);
      *over = true;
    };
    return os::startThread("tp-gpu-wait", wait, thread_);
  }

  Error query(bool& passed) override {
    passed = *over_;
    return {};
  }

 private:
  const Place place_;
  const std::shared_ptr<std::atomic<bool>> over_ = std::make_shared<std::atomic<bool>>(false);
  std::thread thread_;
};

}  // namespace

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
  for (Batch& batch : batches_) batch.mark.reset();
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
    batch.mark = std::make_shared<DeviceWait>(batch.place);
    // It cannot tell a device that is idle from one that made progress.
    batch.patient = false;
    if (batch.mark->recordWholeDevice()) batch.mark.reset();
    return false;
  }
  bool passed = false;
  if (!batch.mark->query(passed) && !passed) return false;
  if (!fresh && !hurry && batch.patient && loop::Clock::now() < batch.patientUntil) {
    batch.mark.reset();
    return false;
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
    behind_ = !taken.empty() && loop::Clock::now() >= taken.front().patientUntil;
    if (!taken.empty()) std::this_thread::sleep_for(tuning::kReclaimInterval);
    lock.lock();
    batches_.splice(batches_.begin(), taken);
  }
}

}  // namespace tensorpipe::gpu
