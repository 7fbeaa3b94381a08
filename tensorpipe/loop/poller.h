#pragma once

namespace tensorpipe::loop {

class Engine;

// A source of work. While it is active the engine polls it on every turn. When it has been quiet,
// or the engine wants to sleep, it is armed and costs nothing until it is activated again.
// A poller may be destroyed from inside any of its own calls.
class Poller {
 public:
  enum class Armed {
    // Something will call activate() when there is work.
    kYes,
    // There is work now.
    kBusy,
    // Nothing can signal this source: the engine keeps polling it, with naps in between.
    kCannot,
  };

  explicit Poller(Engine& engine) : engine_(engine) {}
  Poller(const Poller&) = delete;
  Poller& operator=(const Poller&) = delete;
  virtual ~Poller() { deactivate(); }

  Engine& engine() const { return engine_; }

  void activate() {
    pollOwed_ = true;
    if (!active_) enlist();
  }

  // Activates it only if that costs no wake-up: work is likely soon, and would be signalled anyway.
  void anticipate();

  // Asks for one flush() before the engine polls again or is let go. Output is batched this way.
  void scheduleFlush() {
    if (!flushScheduled_) enlistForFlush();
  }

  // Takes it off the engine without arming it.
  void deactivate();

 protected:
  // Does a bounded amount of work. Returns whether there was any.
  virtual bool poll() = 0;
  virtual Armed arm() = 0;
  // Called when it becomes active: signals are no longer needed.
  virtual void disarm() {}
  virtual void flush() {}

 private:
  friend class Engine;

  void enlist();
  void enlistForFlush();

  Engine& engine_;
  bool active_ = false;
  bool flushScheduled_ = false;
  bool progressed_ = false;
  bool pollOwed_ = false;
};

}  // namespace tensorpipe::loop
