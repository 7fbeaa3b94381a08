#include "inbox.h"

namespace tensorpipe::python {

std::shared_ptr<Receive> Receive::start(std::shared_ptr<Inbox> inbox, Aim aim, int64_t tag,
                                        Wish wish) {
  inbox->checkProcess();
  auto receive = std::make_shared<Receive>(std::move(inbox), aim, tag, std::move(wish));
  receive->inbox_->post(receive, false);
  return receive;
}

void Receive::notify(const std::shared_ptr<Doorbell>& doorbell, py::object token) {
  if (aim_ == Aim::kTake) wish_.pinPlaces();
  Request::notify(doorbell, std::move(token));
}

py::object Receive::take() {
  if (failure_ && (aim_ == Aim::kTake || aim_ == Aim::kPeek)) {
    // Several receives may share the failure, and each adds its own traceback.
    const py::object failure = py::module_::import("copy").attr("copy")(failure_);
    checkInterrupts();
    PyErr_SetObject(py::type::handle_of(failure).ptr(), failure.ptr());
    throw py::error_already_set();
  }
  if (held_ == nullptr || aim_ == Aim::kRelease) return py::none();
  return aim_ == Aim::kPeek ? std::exchange(held_, nullptr)->arrival.outline() : deliver();
}

// A message whose content is refused gets one more chance, so that the caller can register its
// class or allow pickles. If that fails too, it is skipped, so that the pipe stays usable.
py::object Receive::deliver() {
  const std::shared_ptr<Inbox::Held> held = std::exchange(held_, nullptr);
  try {
    try {
      py::object nest = held->arrival.deliver(wish_);
      inbox_->setSpilled(*held, false);
      return nest;
    } catch (const Arrival::Refused& refused) {
      if (!std::exchange(held->refused, true)) std::rethrow_exception(refused.reason);
    }
  } catch (...) {
    inbox_->putBack(held);
    inbox_->advance();
    throw;
  }
  inbox_->setSpilled(*held, false);
  markWaiting();
  inbox_->post(shared_from_this(), true);
  return {};
}

bool Receive::usesCallersBuffers() const {
  return held_ != nullptr && held_->state == Inbox::Held::State::kFilling &&
         held_->arrival.fillsTargets();
}

bool Receive::cancel() {
  inbox_->checkProcess();
  if (held_ != nullptr && held_->arrival.fillsTargets() && aim_ != Aim::kPeek) return false;
  abandon();
  return true;
}

std::shared_ptr<Request> Receive::abandon() {
  const std::shared_ptr<Receive> self = shared_from_this();
  forget();
  inbox_->unpost(*this);
  std::shared_ptr<Receive> release;
  if (aim_ == Aim::kTake && usesCallersBuffers()) {
    release = std::make_shared<Receive>(inbox_, Aim::kRelease, tag_, Wish());
    release->held_ = held_;
    held_->followers.push_back(release);
  }
  if (const auto held = std::exchange(held_, nullptr)) {
    std::erase(held->followers, self);
    if (aim_ == Aim::kTake) inbox_->putBack(held);
  }
  // This ends another thread's wait for it.
  markReady();
  inbox_->advance();
  return release;
}

void Receive::fail(py::object failure) {
  failure_ = std::move(failure);
  markReady();
}

}  // namespace tensorpipe::python
