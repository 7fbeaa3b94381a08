#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <typeindex>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/loop/idle_policy.h>
#include <tensorpipe/loop/poller.h>
#include <tensorpipe/loop/task.h>
#include <tensorpipe/os/fd.h>
#include <tensorpipe/os/system.h>

struct uv_loop_s;

namespace tensorpipe::loop {

// Runs everything of one context. All state belongs to whichever thread holds the engine:
//  - the background thread;
//  - the leader, a caller inside a blocking call, which runs the engine in its place;
//  - a visitor, a caller that found the engine free, starts its operation and leaves.
// The first two are drivers: only they poll, and only they run deferred tasks and so callbacks. A
// driver lets go of the engine while it sleeps.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  Engine();
  ~Engine();

  // Any thread.

  // Makes the libuv loop and the background thread, the first time. If that fails, and after
  // stop(), visitors run what they defer, so that callbacks still fire.
  Error start();

  // Runs `task` on the engine, after those handed in before: now if possible. Never waits.
  void submit(Task& task);
  void submit(std::function<void()> function) { submit(Task::once(std::move(function))); }

  // The same, but never inside this call.
  void post(std::function<void()> function) { post(Task::once(std::move(function))); }

  // Submits `first`, if any, and runs the engine until `met` or the deadline. Returns `met`.
  // Whoever makes `met` true calls noteCompletion(). Not for a thread that holds the engine.
  bool wait(Task* first, Condition met, Deadline deadline);

  // Runs `function` on the engine and waits for it.
  void call(const std::function<void()>& function);

  // Waits for the background thread to end after stop(). On the engine it returns at once.
  void join();

  bool heldByThisThread() const {
    return holder_.load(std::memory_order_relaxed) == os::thisThread();
  }

  // Whether this thread may do a task's work in place of submitting it.
  bool mayRunAtOnce() const { return TP_LIKELY(heldByThisThread()) && !hasPosts(); }

  // True in a forked child, where the engine must not be used.
  bool inherited() const { return TP_UNLIKELY(generation_ != os::forkGeneration()); }

  // The holder only.

  // Runs `task` after what is running now has returned, in order. It is for callbacks and what must
  // follow them: a step that an operation waits for is posted instead.
  void defer(Task& task) { deferred_.push(task); }
  void defer(std::function<void()> function) { defer(Task::once(std::move(function))); }

  // Runs all but the deferred tasks until `met`, for a callback that must wait.
  void runWithoutCallbacks(Condition met);

  void noteCompletion() { completed_ = true; }

  // About how many have had work lately.
  size_t busyPollers() const { return active_.size(); }

  // False for a visitor.
  bool driving() const { return driving_; }

  // Counts the operations that must go on while nobody waits for them. While there are any, a
  // caller that leaves hands the engine on at once, unless calls come back to back.
  void countOperations(int change) {
    operations_.store(operations() + change, std::memory_order_relaxed);
  }

  // The engine's one T, made on first use from the engine and destroyed when it stops.
  template <class T>
  T& service() {
    for (auto& [type, object] : services_) {
      if (type == typeid(T)) return *static_cast<T*>(object.get());
    }
    auto object = std::make_shared<T>(*this);
    services_.emplace_back(typeid(T), object);
    return *object;
  }

  // Ends the background thread. Every poller, watcher and timer outside services must be gone.
  void stop() { stopping_ = true; }

  // For Watcher and Timer, which change what the loop waits for.
  uv_loop_s* changeLoop();

 private:
  friend class Poller;
  struct Follower;

  enum State : unsigned {
    kHeld = 1,
    // The inbox has tasks.
    kPosted = 2,
    // There is a leader.
    kLed = 4,
    kLeaderAsleep = 8,
    // Other blocking callers wait for their result, or to lead.
    kFollowed = 16,
    // The background thread sleeps on the loop's descriptors.
    kWatching = 32,
    // The background thread leaves the engine to callers for a moment.
    kParked = 64,
    // The background thread sleeps until the leader leaves.
    kDormant = 128,
    // It is parked so briefly that operations can wait for it to come back by itself.
    kBackSoon = 256,
    kBackgroundAsleep = kWatching | kParked | kDormant | kBackSoon,
  };

  // How blocking calls have come since the background thread last looked.
  enum class Callers { kNone, kSome, kBackToBack };

  int operations() const { return operations_.load(std::memory_order_relaxed); }

  // Sharing the engine between threads: engine.cc.
  bool tryHold(unsigned unless, unsigned also = 0);
  unsigned letGo(unsigned also = 0, unsigned notAnyMore = 0);
  void leave(unsigned notAnyMore, bool drove);
  void post(Task& task);
  void wake(unsigned sleeper);
  void runWithoutDriver();
  bool holdAsLeader(Condition met, Deadline deadline);
  void lead(Condition met, Deadline deadline);
  void follow(Condition met, Deadline deadline);
  void wakeFollowers();

  // The background thread: background.cc.
  Error open();
  void runBackground();
  void standAside(Callers callers);
  void driveInBackground(Callers callers);
  unsigned parkedState(Callers callers) const;
  void park(unsigned parked);
  void shutDown();

  // What a driver does: driver.cc.
  bool drive(Condition met, Deadline deadline, Deadline& wakeAt);
  bool turn();
  bool hasPosts() const {
    return TP_UNLIKELY(!taken_.empty()) ||
           TP_UNLIKELY(state_.load(std::memory_order_acquire) & kPosted);
  }
  void runInbox();
  void runDeferred();
  bool pollAll();
  void flushAll();
  // Returns the time.
  Clock::time_point runEventsIfDue();
  void runEvents(Clock::time_point now);
  Poller::Armed armPollers(bool onlyQuiet);
  bool prepareToSleep(Clock::time_point now, Deadline& wakeAt);
  void sleep(const os::Fd& bell, bool watchLoop, Deadline wakeAt);

  std::atomic<unsigned> state_{0};
  std::atomic<uintptr_t> holder_{0};
  // Grows with each blocking call, which tells the background thread to keep out of the way.
  std::atomic<unsigned> leaderships_{0};
  std::atomic<bool> running_{false};
  const unsigned generation_;

  // The holder's.
  TaskQueue taken_;
  TaskQueue deferred_;
  std::vector<Poller*> active_;
  std::vector<Poller*> flushing_;
  IdlePolicy idle_;
  Clock::time_point eventsRunAt_;
  Clock::time_point cooledAt_;
  // Unset while there is work.
  Clock::time_point idleSince_;
  // Since the clock was last read.
  unsigned turns_ = 0;
  std::atomic<int> operations_{0};
  bool driving_ = false;
  bool completed_ = false;
  bool loopChanged_ = false;
  bool stopping_ = false;
  const Condition* leaderAwaits_ = nullptr;
  std::vector<std::pair<std::type_index, std::shared_ptr<void>>> services_;
  std::unique_ptr<uv_loop_s> loop_;

  // Guards the inbox, the followers and the bells' lifetime.
  std::mutex mutex_;
  TaskQueue inbox_;
  std::vector<Follower*> followers_;
  os::Fd backgroundBell_;
  os::Fd leaderBell_;

  std::mutex threadMutex_;
  bool started_ = false;
  std::thread thread_;
};

}  // namespace tensorpipe::loop
