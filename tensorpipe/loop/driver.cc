// What the thread that drives an engine does: poll, run tasks, spin, arm and sleep.
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>

#include <uv.h>

#include <tensorpipe/loop/engine.h>

namespace tensorpipe::loop {

// Returns true, with everything armed, if the driver should sleep until `wakeAt` at the latest.
TP_HOT bool Engine::drive(Condition met, Deadline deadline, Deadline& wakeAt) {
  // Waits that each end after a few turns would otherwise never get to the events.
  if (turns_ >= tuning::kTurnsPerClockRead) runEventsIfDue();
  Clock::time_point lastSeenIdleAt = eventsRunAt_;
  for (unsigned emptyTurns = 0;;) {
    const bool worked = turn();
    turns_++;
    if (worked) {
      emptyTurns = 0;
      if (idleSince_ != Clock::time_point()) idle_.onWork(lastSeenIdleAt - idleSince_);
      idleSince_ = {};
    }
    if (met()) return false;
    if (completed_) {
      completed_ = false;
      // A read-modify-write, so that a follower that arrives now sees the result.
      if (state_.fetch_or(0) & kFollowed) wakeFollowers();
    }
    const bool yielding = idleSince_ != Clock::time_point() &&
                          lastSeenIdleAt - idleSince_ >= tuning::kSpinBeforeYield;
    if (worked ? turns_ < tuning::kTurnsPerClockRead : ++emptyTurns < idle_.burst() && !yielding) {
      continue;
    }

    const auto now = runEventsIfDue();
    const bool late = now >= deadline;
    if ((late || (!worked && active_.empty())) && eventsRunAt_ != now) runEvents(now);
    if (late) return turn(), false;
    if (worked) continue;

    emptyTurns = 0;
    lastSeenIdleAt = now;
    if (idleSince_ == Clock::time_point()) idleSince_ = now;
    const IdlePolicy::Step step = idle_.next(now - idleSince_, now);
    if (step == IdlePolicy::Step::kYield) {
      std::this_thread::yield();
      lastSeenIdleAt = Clock::now();
      idle_.onYield(lastSeenIdleAt - now, lastSeenIdleAt);
    } else if (step == IdlePolicy::Step::kSleep && prepareToSleep(now, wakeAt) && !met()) {
      wakeAt = std::min(wakeAt, deadline);
      return true;
    }
  }
}

bool Engine::turn() {
  bool worked = hasPosts();
  if (worked) runInbox();
  if (TP_UNLIKELY(!flushing_.empty())) flushAll();
  worked |= pollAll();
  if (TP_UNLIKELY(!flushing_.empty())) flushAll();
  if (deferred_.empty()) return worked;
  runDeferred();
  return true;
}

void Engine::runWithoutCallbacks(Condition met) {
  while (!met()) {
    runInbox();
    flushAll();
    pollAll();
    flushAll();
    runEvents(Clock::now());
  }
}

// What a batch of callbacks writes leaves together, unless the callbacks are slow.
void Engine::runDeferred() {
  Clock::time_point outputSince;
  for (size_t count = 1; count <= tuning::kCallbacksPerTurn && !deferred_.empty(); count++) {
    deferred_.pop().run();
    if (TP_LIKELY(count % tuning::kTurnsPerClockRead != 0) || flushing_.empty()) continue;
    const auto now = Clock::now();
    if (outputSince == Clock::time_point()) outputSince = now;
    if (now - outputSince >= tuning::kEventInterval) break;
  }
  flushAll();
}

// In these loops the list may grow, and a poller that goes away leaves a null behind.
// NOLINTBEGIN(modernize-loop-convert)

bool Engine::pollAll() {
  bool worked = false;
  for (size_t index = 0; index < active_.size(); index++) {
    Poller* poller = active_[index];
    if (!poller) continue;
    poller->pollOwed_ = false;
    if (!poller->poll()) continue;
    worked = true;
    if (active_[index]) poller->progressed_ = true;
  }
  return worked;
}

void Engine::flushAll() {
  for (size_t index = 0; index < flushing_.size(); index++) {
    Poller* poller = std::exchange(flushing_[index], nullptr);
    if (!poller) continue;
    poller->flushScheduled_ = false;
    poller->flush();
  }
  flushing_.clear();
}

Poller::Armed Engine::armPollers(bool onlyQuiet) {
  using Armed = Poller::Armed;
  Armed worst = Armed::kYes;
  for (size_t index = 0; index < active_.size(); index++) {
    Poller* poller = active_[index];
    if (!poller || (onlyQuiet && std::exchange(poller->progressed_, false))) continue;
    Armed armed = poller->pollOwed_ ? Armed::kBusy : poller->arm();
    if (!active_[index]) continue;
    if (poller->pollOwed_) armed = Armed::kBusy;
    if (armed == Armed::kYes) {
      poller->active_ = false;
      active_[index] = nullptr;
      continue;
    }
    if (armed == Armed::kBusy) poller->disarm();
    if (worst != Armed::kBusy) worst = armed;
  }
  std::erase(active_, nullptr);
  return worst;
}

// NOLINTEND(modernize-loop-convert)

Clock::time_point Engine::runEventsIfDue() {
  turns_ = 0;
  const auto now = Clock::now();
  if (now - eventsRunAt_ >= tuning::kEventInterval) runEvents(now);
  return now;
}

TP_OUT_OF_LINE void Engine::runEvents(Clock::time_point now) {
  eventsRunAt_ = now;
  if (now - cooledAt_ >= tuning::kCoolingInterval) {
    cooledAt_ = now;
    armPollers(/*onlyQuiet=*/true);
  }
  loopChanged_ = false;
  uv_run(loop_.get(), UV_RUN_NOWAIT);
}

TP_RARE bool Engine::prepareToSleep(Clock::time_point now, Deadline& wakeAt) {
  const Poller::Armed armed = armPollers(/*onlyQuiet=*/false);
  if (armed == Poller::Armed::kBusy) return false;
  // libuv hands changes to the kernel only when it runs.
  while (loopChanged_) runEvents(now);
  const auto isOwed = [](const Poller* poller) { return poller && poller->pollOwed_; };
  if (!deferred_.empty() || !flushing_.empty() || std::ranges::any_of(active_, isOwed))
    return false;

  uv_update_time(loop_.get());
  const int timeout = uv_loop_alive(loop_.get()) ? uv_backend_timeout(loop_.get()) : -1;
  wakeAt = timeout < 0 ? kNever : now + std::chrono::milliseconds(timeout);
  if (armed == Poller::Armed::kCannot) {
    wakeAt = std::min(wakeAt,
                      now + std::clamp<Clock::duration>((now - idleSince_) / tuning::kNapShare,
                                                        tuning::kShortestNap, tuning::kLongestNap));
  }
  return true;
}

// Runs without the engine. The loop outlives every driver's sleep.
TP_RARE void Engine::sleep(const os::Fd& bell, bool watchLoop, Deadline wakeAt) {
  std::array<pollfd, 2> sources{
      {{bell.get(), POLLIN, 0}, {watchLoop ? uv_backend_fd(loop_.get()) : -1, POLLIN, 0}}};
  timespec timeout{};
  if (wakeAt != kNever) {
    const auto left = std::max<std::chrono::nanoseconds>(wakeAt - Clock::now(), {}).count();
    timeout = {left / std::nano::den, left % std::nano::den};
  }
  ppoll(sources.data(), sources.size(), wakeAt == kNever ? nullptr : &timeout, nullptr);
  eventfd_t rings = 0;
  if (sources[0].revents != 0) eventfd_read(bell.get(), &rings);
}

}  // namespace tensorpipe::loop
