#include <tests/sim/endpoint.h>

#include <tensorpipe/channel/basic/factory.h>
#include <tests/sim/check.h>

namespace tensorpipe::test {

Endpoint::Endpoint(Choices& choices, Fabric& fabric, Wire& out, Wire& in)
    : choices_(choices),
      stream_(choices, out, in),
      limits_{.metadataBytes = tuning::kMiB,
              .tensorsPerMessage = 100,
              .messageBytes = 16 * tuning::kMiB,
              .unreadBytes = 1 + choices.size(16)} {
  if (!choices.oneIn(6))
    routes_.push_back({"direct", "direct", makeDirectChannel(fabric, chores_)});
  routes_.push_back({"basic", "basic", channel::basic::create()});
  protocol_.emplace(static_cast<core::Surroundings&>(*this), limits_);
}

void Endpoint::establish(const wire::Terms& peer) {
  if (alive() && !protocol_->error()) protocol_->establish(stream_, routes_, peer);
}

void Endpoint::submit(core::Op& op, Callback callback) {
  callbacks_.emplace(&op, std::move(callback));
  if (choices_.oneIn(2)) armedFor_.reset();
  protocol_->submit(op, /*polled=*/!armedFor_);
}

void Endpoint::finish(core::Op& op) {
  TP_CHECK(callbacks_.contains(&op) && callbacks_[&op] != nullptr);
  defer([this, &op, callback = std::exchange(callbacks_[&op], nullptr)] {
    callback(op);
    callbacks_.erase(&op);
    op.release();
  });
}

bool Endpoint::step() {
  if (!alive()) return false;
  using Step = void (Endpoint::*)();
  std::array<Step, 4> due{};
  size_t count = 0;
  if (!retired_ && armedFor_ && stream_.wakes(*armedFor_)) armedFor_.reset();
  if (flushDue_) due[count++] = &Endpoint::flush;
  if (!deferred_.empty()) due[count++] = &Endpoint::runDeferred;
  if (!chores_.empty()) due[count++] = &Endpoint::runChore;
  if (!retired_ && !armedFor_ && !flushDue_ && protocol_->established()) {
    due[count++] = &Endpoint::pollOrSleep;
  }
  if (count > 0) (this->*due[choices_.below(count)])();
  return count > 0;
}

void Endpoint::flush() {
  flushDue_ = false;
  protocol_->flush();
  if (protocol_->finished()) windDown();
  if (protocol_->needsPolling()) armedFor_.reset();
}

void Endpoint::pollOrSleep() {
  const bool worked = protocol_->poll();
  if (protocol_->finished()) windDown();
  if (worked || retired_ || flushDue_ || !deferred_.empty() || choices_.oneIn(3)) return;
  if (protocol_->rest()) return;
  // A pipe that only waits for its last bytes to be acknowledged keeps looking.
  if (!protocol_->finished() || !protocol_->allWritten()) armedFor_ = protocol_->interest();
}

void Endpoint::runDeferred() {
  const auto task = std::move(deferred_.front());
  deferred_.pop_front();
  task();
}

void Endpoint::runChore() {
  std::swap(chores_[choices_.below(chores_.size())], chores_.back());
  const auto chore = std::move(chores_.back());
  chores_.pop_back();
  chore();
}

void Endpoint::windDown() {
  // The channels are gone, and must have been owed nothing.
  TP_CHECK(chores_.empty());
  if (protocol_->established() && !protocol_->peerEnded() && !stream_.readError() &&
      !stream_.writeError() && !(protocol_->allWritten() && stream_.undelivered() == 0)) {
    return;
  }
  retired_ = true;
  flushDue_ = false;
  stream_.hangUp();
}

void Endpoint::kill() {
  stream_.hangUp();
  protocol_.reset();
  for (const auto& [op, callback] : std::exchange(callbacks_, {})) op->release();
}

}  // namespace tensorpipe::test
