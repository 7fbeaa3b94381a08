#pragma once

#include <algorithm>

#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/task.h>

namespace tensorpipe::loop {

// Decides how a driver with nothing to do waits. It spins only while spinning has lately paid.
class IdlePolicy {
 public:
  using Duration = Clock::duration;
  enum class Step { kSpin, kYield, kSleep };

  explicit IdlePolicy(unsigned cores)
      : longest_(cores > tuning::kFewCores ? Duration(tuning::kLongestSpin)
                                           : Duration(tuning::kLongestSpinOnFewCores)),
        coreIsShared_(cores == 1) {}

  Step next(Duration idleFor, Clock::time_point now) const {
    if (!coreIsShared_ && idleFor < tuning::kSpinBeforeYield) return Step::kSpin;
    return idleFor < budget_ && now >= yieldAgainAt_ ? Step::kYield : Step::kSleep;
  }

  // How many empty turns are worth making between two looks at the clock.
  unsigned burst() const { return coreIsShared_ ? 1 : tuning::kTurnsPerClockRead; }

  // Work came after `idleFor`, asleep or not.
  void onWork(Duration idleFor) {
    budget_ = idleFor > longest_ ? budget_ / 4 : std::clamp(2 * idleFor, budget_, longest_);
  }

  // A yield that takes time ran another thread, perhaps the one that we wait for. One that takes a
  // whole time slice ran a thread that does not yield back; sleepers get the core sooner from it.
  void onYield(Duration took, Clock::time_point now) {
    coreIsShared_ = took > tuning::kYieldThatSwitched;
    if (took > tuning::kYieldThatLostSlice) yieldAgainAt_ = now + tuning::kYieldPenalty * took;
  }

 private:
  Duration longest_;
  Duration budget_{};
  Clock::time_point yieldAgainAt_;
  bool coreIsShared_;
};

}  // namespace tensorpipe::loop
