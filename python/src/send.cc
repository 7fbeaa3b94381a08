#include "send.h"

#include <tensorpipe/core/lending.h>

#include "spill.h"

namespace tensorpipe::python {

void Errand::makeProgress() {
  if (step_ == nullptr || !step_->done()) return;
  error_ = std::exchange(step_, nullptr)->result();
  const std::shared_ptr<Source> self = shared_from_this();
  onDone();
  markReady();
}

std::shared_ptr<Request> LeaseEnd::abandon() {
  forget();
  return nullptr;
}

Send::Send(Pipe& pipe, std::shared_ptr<void> keep, Parcel parcel, bool lending)
    : keep_(std::move(keep)), parcel_(std::move(parcel)) {
  Message& message = parcel_->message();
  if (lending) {
    lease_.emplace();
    withoutGil([&] { error_ = share::prepareLoan(pipe, message, *lease_); });
  }
  if (error_) {
    markReady();
  } else {
    step_ = std::make_shared<Step>(pipe.startSend(message));
  }
}

Send::~Send() {
  // The library must let go of the parcel first.
  step_.reset();
  relax();
}

bool Send::wait(const Deadline& deadline) {
  if (poll() || Request::wait(Deadline(deadline.slice(tuning::kSendPatience)))) return true;
  // This thread stirs for itself, as it may be the background thread, in a callback.
  while (!ready() && !deadline.passed()) {
    press();
    Spill::get().stir();
    Request::wait(Deadline(deadline.slice(tuning::kStirInterval)));
  }
  // Short waits in a row are polling.
  demand();
  return ready();
}

void Send::demand() {
  if (step_ == nullptr || demanded_ || inherited()) return;
  Spill::get().pressSoon(std::static_pointer_cast<Send>(shared_from_this()));
  demanded_ = true;
}

bool Send::pressIfDemanded() {
  // A busy event loop may not have seen yet that it is done.
  if (demanded_ && step_ != nullptr && !step_->done()) press();
  return pressing_;
}

void Send::press() {
  Spill& spill = Spill::get();
  // First, as it may let another thread finish this send.
  spill.startBackground();
  if (step_ != nullptr && !std::exchange(pressing_, true)) spill.press();
}

void Send::relax() {
  if (std::exchange(pressing_, false)) Spill::get().relax();
}

void Send::onDone() {
  relax();
  if (error_ && lease_) lease_->withdraw();
  parcel_.reset();
  keep_.reset();
}

py::object Send::take() {
  if (error_.isOfType<EOFError>()) raise(errorClass("PeerClosedError"), "the peer closed the pipe");
  if (error_) raise(error_);
  return lease_ ? py::cast(*lease_) : py::none();
}

bool Send::cancel() {
  checkProcess();
  const std::shared_ptr<Step> step = step_;
  bool withdrawn = false;
  if (step != nullptr) withoutGil([&] { withdrawn = step->operation().cancel(); });
  if (!withdrawn) return false;
  forget();
  advance();
  return true;
}

std::shared_ptr<Request> Send::abandon() {
  demanded_ = false;
  relax();
  if (cancel()) return nullptr;
  forget();
  return {shared_from_this(), this};
}

}  // namespace tensorpipe::python
