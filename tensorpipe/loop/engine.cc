#include <tensorpipe/loop/engine.h>

#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>

namespace tensorpipe::loop {

struct Engine::Follower {
  Condition met;
  std::condition_variable woken;
};

TP_HOT void Engine::submit(Task& task) {
  if (heldByThisThread()) {
    if (hasPosts()) runInbox();
    task.run();
    return;
  }
  // The task's callback may destroy whatever the caller reached the engine through.
  const auto self = shared_from_this();
  if (!tryHold(0)) return post(task);
  if (hasPosts()) runInbox();
  task.run();
  leave(0, /*drove=*/false);
}

TP_OUT_OF_LINE void Engine::post(Task& task) {
  unsigned state = 0;
  {
    const std::lock_guard lock(mutex_);
    inbox_.push(task);
    state = state_.fetch_or(kPosted);
  }
  // A holder sees the flag when it lets go.
  if (state & kHeld) return;
  if (!running_) return runWithoutDriver();
  wake(state & kLed ? kLeaderAsleep : kBackgroundAsleep);
}

TP_OUT_OF_LINE void Engine::runInbox() {
  if (state_.load(std::memory_order_acquire) & kPosted) {
    const std::lock_guard lock(mutex_);
    state_.fetch_and(~kPosted);
    taken_.takeAllOf(inbox_);
  }
  while (!taken_.empty()) taken_.pop().run();
}

bool Engine::tryHold(unsigned unless, unsigned also) {
  unsigned state = state_.load(std::memory_order_relaxed);
  do {
    if (state & (kHeld | unless)) return false;
  } while (!state_.compare_exchange_weak(state, state | kHeld | also));
  holder_.store(os::thisThread(), std::memory_order_relaxed);
  return true;
}

unsigned Engine::letGo(unsigned also, unsigned notAnyMore) {
  const bool newsForFollowers = std::exchange(completed_, false) || (notAnyMore & kLed) != 0;
  driving_ = false;
  holder_.store(0, std::memory_order_relaxed);
  unsigned state = state_.load(std::memory_order_relaxed);
  while (!state_.compare_exchange_weak(state, (state | also) & ~(kHeld | notAnyMore))) {
  }
  if ((state & kFollowed) && newsForFollowers) wakeFollowers();
  return state & ~notAnyMore;
}

// A caller lets go, and wakes a driver if what it leaves behind needs one.
void Engine::leave(unsigned notAnyMore, bool drove) {
  flushAll();
  if (TP_UNLIKELY(!running_.load(std::memory_order_relaxed))) {
    const auto self = shared_from_this();
    while (!deferred_.empty()) runDeferred();
    letGo(0, notAnyMore);
    return runWithoutDriver();
  }
  const bool leaderIsServed = TP_UNLIKELY(leaderAwaits_) && completed_ && (*leaderAwaits_)();
  const bool hasTasks = TP_UNLIKELY(!deferred_.empty() || stopping_);
  const bool sleeperIsStale = drove || loopChanged_ || !active_.empty();
  const bool hasOperations = operations() > 0;
  const unsigned state = letGo(0, notAnyMore);
  const bool urgent = hasTasks || (state & kPosted) != 0;
  if (TP_UNLIKELY(state & kLed)) {
    if (urgent || sleeperIsStale || leaderIsServed) wake(state & kLeaderAsleep);
  } else if (urgent || TP_UNLIKELY(state & kDormant) ||
             (TP_UNLIKELY(state & kWatching)
                  ? sleeperIsStale
                  : TP_UNLIKELY(hasOperations) && !(state & kBackSoon))) {
    wake(state & kBackgroundAsleep);
  }
}

TP_RARE void Engine::wake(unsigned sleeper) {
  if (sleeper == 0 || (state_.fetch_and(~sleeper) & sleeper) == 0) return;
  const std::lock_guard lock(mutex_);
  const os::Fd& bell = sleeper == kLeaderAsleep ? leaderBell_ : backgroundBell_;
  if (bell) eventfd_write(bell.get(), 1);
}

TP_RARE void Engine::runWithoutDriver() {
  while ((state_.load() & kPosted) && tryHold(0)) {
    runInbox();
    flushAll();
    while (!deferred_.empty()) runDeferred();
    letGo();
  }
}

TP_RARE void Engine::call(const std::function<void()>& function) {
  if (heldByThisThread()) return submit(function);
  std::atomic<bool> called{false};
  const auto hasRun = [&] { return called.load(std::memory_order_acquire); };
  Task& task = Task::once([&] {
    function();
    noteCompletion();
    called.store(true, std::memory_order_release);
  });
  wait(&task, Condition(&hasRun), kNever);
}

bool Engine::wait(Task* first, Condition met, Deadline deadline) {
  if (TP_LIKELY(tryHold(kLed, kLed))) {
    driving_ = true;
    if (hasPosts()) runInbox();
    if (first) first->run();
    lead(met, deadline);
    return met();
  }
  if (first) submit(*first);
  while (!met()) {
    if (state_.fetch_or(kLed) & kLed) {
      follow(met, deadline);
    } else if (holdAsLeader(met, deadline)) {
      lead(met, deadline);
    }
    if (deadline != kNever && Clock::now() >= deadline) break;
  }
  // The lead may have been offered to this thread just as it stopped waiting.
  if ((state_.load() & (kLed | kFollowed)) == kFollowed) wakeFollowers();
  return met();
}

// Whoever holds the engine lets go soon, unless it is in a long callback. On failure the calling
// thread is no longer the leader.
TP_RARE bool Engine::holdAsLeader(Condition met, Deadline deadline) {
  const auto start = Clock::now();
  while (!tryHold(0)) {
    const auto now = Clock::now();
    if (now - start < tuning::kEventInterval) {
      std::this_thread::yield();
    } else if (met() || now >= deadline) {
      const unsigned state = state_.fetch_and(~kLed);
      if (state & kFollowed) wakeFollowers();
      wake(kBackgroundAsleep);
      return false;
    } else {
      std::this_thread::sleep_for(
          std::min<Clock::duration>((now - start) / tuning::kNapShare, tuning::kLongestNap));
    }
  }
  driving_ = true;
  if (hasPosts()) runInbox();
  return true;
}

void Engine::lead(Condition met, Deadline deadline) {
  leaderships_.store(leaderships_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  flushAll();
  const bool mustDrive = !met() && running_.load(std::memory_order_relaxed);
  idleSince_ = {};
  for (Deadline wakeAt; mustDrive && TP_UNLIKELY(drive(met, deadline, wakeAt));) {
    // Visitors read it while this thread sleeps.
    leaderAwaits_ = &met;
    if (!(letGo(kLeaderAsleep) & kPosted)) sleep(leaderBell_, /*watchLoop=*/true, wakeAt);
    state_.fetch_and(~kLeaderAsleep);
    while (!tryHold(0)) std::this_thread::yield();
    leaderAwaits_ = nullptr;
    driving_ = true;
    runEvents(Clock::now());
  }
  leave(kLed, mustDrive);
}

TP_RARE void Engine::follow(Condition met, Deadline deadline) {
  Follower follower{met, {}};
  std::unique_lock lock(mutex_);
  followers_.push_back(&follower);
  state_.fetch_or(kFollowed);
  follower.woken.wait_until(lock, deadline, [&] { return met() || !(state_.load() & kLed); });
  std::erase(followers_, &follower);
  if (followers_.empty()) state_.fetch_and(~kFollowed);
}

// Wakes those that have their result, and one more if there is no leader.
TP_RARE void Engine::wakeFollowers() {
  const std::lock_guard lock(mutex_);
  bool needsLeader = !(state_.load() & kLed);
  for (Follower* follower : followers_) {
    if (follower->met() || std::exchange(needsLeader, false)) follower->woken.notify_one();
  }
}

}  // namespace tensorpipe::loop
