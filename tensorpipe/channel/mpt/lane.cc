#include <tensorpipe/channel/mpt/lane.h>

#include <climits>

#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/copy_pool.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/transport/uv/tcp_connection.h>

namespace tensorpipe::channel::mpt {

void Lane::Step::run() {
  const std::lock_guard lock(mutex);
  if (connection == nullptr) return;
  moved = direction == Direction::kOut ? connection->write(pieces)
                                       : connection->read(pieces, /*bulk=*/true);
}

Lane::Lane(loop::Engine& engine, std::shared_ptr<transport::Connection> connection,
           Direction direction, Changed changed)
    : Poller(engine),
      connection_(std::move(connection)),
      changed_(std::move(changed)),
      poolable_(transport::uv::isTcp(*connection_) && engine.service<loop::CopyPool>().width() > 1),
      step_(std::make_shared<Step>()) {
  step_->connection = connection_.get();
  step_->direction = direction;
  connection_->setUser(this);
  activate();
}

Lane::~Lane() {
  const std::lock_guard lock(step_->mutex);
  step_->connection = nullptr;
  connection_->setUser(nullptr);
}

void Lane::add(std::vector<iovec> stripe) {
  stripes_.push_back(std::move(stripe));
  if (stripes_.size() == 1) cursor_ = Cursor(stripes_.front());
  dropEnded();
  activate();
}

uint64_t Lane::finished() {
  if (step_->direction == Direction::kOut) collect();
  return finished_;
}

bool Lane::poll() {
  if (onPool_) return false;
  if (stripes_.empty()) return report();
  step_->pieces.clear();
  Cursor(cursor_).take(tuning::kCopySliceBytes, step_->pieces, IOV_MAX);
  if (!std::exchange(flowing_, false) || !poolable_) {
    step_->run();
    collect();
    return report();
  }

  onPool_ = true;
  engine().service<loop::CopyPool>().run(
      1,
      [step = step_](size_t /*index*/) {
        step->run();
        return Error();
      },
      [this, step = step_](const Error& /*error*/) {
        if (step->connection == nullptr) return;
        onPool_ = false;
        collect();
        activate();
        report();
      });
  return true;
}

loop::Poller::Armed Lane::arm() {
  if (onPool_) return Armed::kYes;
  const bool out = step_->direction == Direction::kOut;
  const bool waiting = !stripes_.empty();
  const bool armed = reported_ == finished_ &&
                     connection_->arm({.input = waiting && !out, .room = waiting && out});
  return armed ? Armed::kYes : Armed::kBusy;
}

void Lane::disarm() {
  if (!onPool_) connection_->disarm();
}

void Lane::collect() {
  const std::lock_guard lock(step_->mutex);
  if (cursor_.skip(std::exchange(step_->moved, 0)) > 0) flowing_ = true;
  dropEnded();
}

void Lane::dropEnded() {
  while (!stripes_.empty() && cursor_.atEnd()) {
    stripes_.pop_front();
    finished_++;
    cursor_ = stripes_.empty() ? Cursor() : Cursor(stripes_.front());
  }
}

// Returns whether anything has happened. The lane may be gone afterwards.
bool Lane::report() {
  Error error;
  if (!stripes_.empty()) {
    error =
        step_->direction == Direction::kOut ? connection_->writeError() : connection_->readError();
  }
  if (!error && reported_ == finished_) return flowing_ && !stripes_.empty();
  reported_ = finished_;
  const Changed changed = changed_;
  changed(error);
  return true;
}

}  // namespace tensorpipe::channel::mpt
