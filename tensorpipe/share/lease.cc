#include <tensorpipe/share/lease.h>

#include <thread>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/share/lender.h>

namespace tensorpipe::share {
namespace {

// In a forked child, a lease stays as it was at the fork.
bool inherited(const LeaseState& state) {
  return state.generation != os::forkGeneration();
}

}  // namespace

size_t Lease::tensors() const {
  return state_ ? state_->tokens.size() : 0;
}

bool Lease::done() const {
  if (!state_ || state_->outstanding == 0) return true;
  Lender::instance().collect();
  return state_->outstanding == 0;
}

Error Lease::wait(optional<std::chrono::nanoseconds> timeout) const {
  if (done()) return {};
  if (inherited(*state_)) return describe<LogicError>("the lease belongs to the parent process");
  const loop::Deadline deadline = loop::deadlineAfter(timeout);
  const loop::Deadline spinUntil = std::min(deadline, loop::Clock::now() + tuning::kLeaseSpin);
  while (loop::Clock::now() < spinUntil) {
    std::this_thread::yield();
    if (done()) return {};
  }
  if (Lender::instance().wait(*state_, deadline)) return {};
  return describe<TimeoutError>("the receiver still has ", state_->outstanding.load(), " of ",
                                tensors(), " lent tensors, or has not received them");
}

void Lease::whenDone(std::function<void()> callback) const {
  if (!callback) return;
  if (done() || (!inherited(*state_) && !Lender::instance().callWhenDone(*state_, callback))) {
    callback();
  }
}

void Lease::withdraw() const {
  if (state_ && !inherited(*state_)) Lender::instance().withdraw(*state_);
}

}  // namespace tensorpipe::share
