#include <tensorpipe/loop/poller.h>

#include <algorithm>

#include <tensorpipe/loop/engine.h>

namespace tensorpipe::loop {

TP_RARE void Poller::enlist() {
  active_ = true;
  progressed_ = true;
  engine_.active_.push_back(this);
  disarm();
}

void Poller::enlistForFlush() {
  flushScheduled_ = true;
  engine_.flushing_.push_back(this);
}

void Poller::anticipate() {
  if (TP_UNLIKELY(!active_) && engine_.driving_) activate();
}

void Poller::deactivate() {
  if (std::exchange(active_, false)) *std::ranges::find(engine_.active_, this) = nullptr;
  if (std::exchange(flushScheduled_, false)) *std::ranges::find(engine_.flushing_, this) = nullptr;
}

}  // namespace tensorpipe::loop
