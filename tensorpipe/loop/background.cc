// The life of an engine's libuv loop and background thread.
#include <sys/eventfd.h>
#include <unistd.h>

#include <array>

#include <uv.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::loop {

namespace {

Error openBell(os::Fd& bell) {
  bell = os::Fd::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  return bell ? Error() : systemError("eventfd");
}

// libuv aborts if the first loop of a process finds no descriptors for its signal lock.
Error checkRoomForLoop() {
  std::array<os::Fd, 6> probes;
  for (os::Fd& probe : probes) {
    if (Error error = openBell(probe)) return error;
  }
  return {};
}

}  // namespace

Engine::Engine() : generation_(os::forkGeneration()), idle_(os::usableCores()) {}

Engine::~Engine() {
  // The thread has dropped its reference, so it is ending.
  if (thread_.joinable()) thread_.detach();
}

Error Engine::start() {
  if (running_) return {};
  const std::lock_guard lock(threadMutex_);
  if (started_) return {};
  Error error = open();
  started_ = !error;
  return error;
}

Error Engine::open() {
  os::Fd backgroundBell;
  os::Fd leaderBell;
  if (Error error = openBell(backgroundBell)) return error;
  if (Error error = openBell(leaderBell)) return error;
  if (Error error = checkRoomForLoop()) return error;
  auto loop = std::make_unique<uv_loop_t>();
  if (const int code = uv_loop_init(loop.get())) {
    // Older releases of libuv leave this open.
    if (uv_backend_fd(loop.get()) > 0) close(uv_backend_fd(loop.get()));
    return makeError<SystemError>("uv_loop_init", -code);
  }

  // The thread begins by taking this lock, and so finds the engine complete.
  const std::lock_guard lock(mutex_);
  const auto body = [self = shared_from_this()] { self->runBackground(); };
  if (Error error = os::startThread("tensorpipe", body, thread_)) {
    uv_loop_close(loop.get());
    return error;
  }
  loop_ = std::move(loop);
  backgroundBell_ = std::move(backgroundBell);
  leaderBell_ = std::move(leaderBell);
  running_ = true;
  return {};
}

void Engine::join() {
  if (heldByThisThread()) return;
  const std::lock_guard lock(threadMutex_);
  if (thread_.joinable()) thread_.join();
}

uv_loop_s* Engine::changeLoop() {
  loopChanged_ = true;
  return loop_.get();
}

void Engine::runBackground() {
  { const std::lock_guard opened(mutex_); }
  Clock::time_point lookedAt;
  for (unsigned seen = 0;;) {
    state_.fetch_and(~kBackgroundAsleep);
    const auto now = Clock::now();
    const auto elapsed = now - std::exchange(lookedAt, now);
    const unsigned leaderships = leaderships_.load(std::memory_order_relaxed);
    const unsigned calls = leaderships - std::exchange(seen, leaderships);
    Callers callers = calls == 0 ? Callers::kNone : Callers::kSome;
    if (calls > 1 && elapsed < calls * tuning::kBackToBackGap) callers = Callers::kBackToBack;
    if (!tryHold(kLed)) {
      standAside(callers);
    } else if (stopping_) {
      return shutDown();
    } else {
      driveInBackground(callers);
    }
  }
}

// Being woken after every call would cost far more than the calls.
unsigned Engine::parkedState(Callers callers) const {
  return callers == Callers::kBackToBack && operations() > 0 ? kParked | kBackSoon : kParked;
}

void Engine::park(unsigned parked) {
  const Clock::duration time =
      parked & kBackSoon ? Clock::duration(tuning::kShortCallerGrace) : tuning::kCallerGrace;
  sleep(backgroundBell_, /*watchLoop=*/false, parked & kDormant ? kNever : Clock::now() + time);
}

// Another thread has the engine, and wakes this one on leaving if there is a need.
void Engine::standAside(Callers callers) {
  unsigned state = state_.load();
  if (!(state & (kHeld | kLed))) return;
  const unsigned parked =
      (state & kLed) && callers == Callers::kNone ? kDormant : parkedState(callers);
  if (state_.compare_exchange_strong(state, state | parked)) park(parked);
}

void Engine::driveInBackground(Callers callers) {
  driving_ = true;
  runEvents(Clock::now());
  if (callers != Callers::kNone) {
    // Callers whose operations end at once never poll, so this turn is made for them.
    const bool worked = turn();
    const unsigned parked = parkedState(callers);
    const bool needed = operations() > 0 && (worked || !(parked & kBackSoon));
    if (!needed && deferred_.empty() && !stopping_) {
      if (!(letGo(parked) & kPosted)) park(parked);
      return;
    }
  }
  const auto mustLeave = [&] {
    return TP_UNLIKELY(stopping_) || (state_.load(std::memory_order_relaxed) & kLed);
  };
  Deadline wakeAt;
  if (!drive(Condition(&mustLeave), kNever, wakeAt)) {
    letGo();
  } else if (!(letGo(kWatching) & kPosted)) {
    sleep(backgroundBell_, /*watchLoop=*/true, wakeAt);
  }
}

void Engine::shutDown() {
  driving_ = true;
  while (hasPosts() || !deferred_.empty() || !services_.empty()) {
    turn();
    if (!deferred_.empty() || services_.empty()) continue;
    // Its destructor may use other services.
    const auto last = std::move(services_.back().second);
    services_.pop_back();
  }
  // One run frees the handles that were closed.
  uv_run(loop_.get(), UV_RUN_NOWAIT);
  uv_loop_close(loop_.get());
  loop_.reset();
  {
    const std::lock_guard lock(mutex_);
    backgroundBell_.reset();
    leaderBell_.reset();
  }
  running_ = false;
  letGo();
  runWithoutDriver();
}

}  // namespace tensorpipe::loop
