#include "inbox.h"

#include <tensorpipe/core/error.h>

#include "spill.h"

namespace tensorpipe::python {
namespace {

// The Python exception for what `step` throws, or null.
template <class Step>
py::object failureOf(Step step) {
  try {
    step();
    return {};
  } catch (py::error_already_set& error) {
    return error.value();
  } catch (const std::bad_alloc&) {
    return py::handle(PyExc_MemoryError)("there is not enough memory for the message");
  } catch (const std::exception& error) {
    return py::handle(PyExc_RuntimeError)(error.what());
  }
}

}  // namespace

Inbox::~Inbox() {
  // The library must let go of the head's memory first.
  pipe_->close();
  step_.reset();
  Spill::get().remove(*this, spilledBytes_);
}

void Inbox::close() {
  closed_ = true;
  pipe_->close();
  advance();
}

void Inbox::makeProgress() {
  while (finishStep() || matchOne() || startNextStep()) {
  }
}

bool Inbox::finishStep() {
  if (step_ == nullptr || !step_->done()) return false;
  const Error error = std::exchange(step_, nullptr)->result();
  if (head_ != nullptr) {
    onFilled(error);
  } else if (error) {
    end_ = exceptionFor(error);
  } else if ((end_ = failureOf([&] { onDescribed(); }))) {
    pipe_->close();
  }
  return true;
}

void Inbox::onDescribed() {
  head_ = std::make_shared<Held>(descriptor_);
  head_->sequence = sequence_++;
  const Manifest& manifest = head_->arrival.manifest();
  if (manifest.purpose == Manifest::Purpose::kObject) return putBack(head_);

  greeted_ = true;
  peerAllowsPickle_ = manifest.purpose == Manifest::Purpose::kGreetingThatAllowsPickle;
  stirred_.push_back(kGreetingTag);
  startFilling(head_->arrival.prepare(nullptr, descriptor_));
}

void Inbox::onFilled(const Error& error) {
  const std::shared_ptr<Held> held = std::exchange(head_, nullptr);
  const auto followers = std::exchange(held->followers, {});
  if (!error) {
    held->state = Held::State::kFilled;
    for (const auto& receive : followers) receive->markReady();
    return;
  }

  withdraw(held);
  const py::object failure = exceptionFor(error);
  // The library keeps a message whose buffers it refused, and the next receive describes it again.
  if (!error.isOfType<LogicError>() || followers.empty()) end_ = failure;
  for (const auto& receive : followers) {
    receive->held_.reset();
    receive->fail(failure);
  }
}

bool Inbox::matchOne() {
  if (closed_ && !lanes_.empty() && step_ == nullptr) {
    end_ = exceptionFor(Error(std::make_shared<PipeClosedError>()));
    failWaiting(end_);
    for (auto& [tag, lane] : std::exchange(lanes_, {})) {
      for (const auto& held : lane.messages) setSpilled(*held, false);
    }
    head_.reset();
  }
  if (stirred_.empty()) return false;

  const int64_t tag = stirred_.back();
  const auto found = lanes_.find(tag);
  if (found == lanes_.end()) {
    stirred_.pop_back();
    return true;
  }
  Lane& lane = found->second;
  // A receive may skip a message that was refused, and then waits for another.
  const auto suits = [&](const auto& held) {
    return !held->refused || lane.receives.front()->aim_ != Receive::Aim::kNotice;
  };
  if (lane.receives.empty() ||
      !(tag == kGreetingTag ? greeted_ : std::ranges::any_of(lane.messages, suits))) {
    // The usual tag keeps its lane, which saves making one for each message.
    if (lane.receives.empty() && lane.messages.empty() && tag != 0) lanes_.erase(found);
    stirred_.pop_back();
    return true;
  }

  const std::shared_ptr<Receive> receive = lane.receives.front();
  unpost(*receive);
  if (tag == kGreetingTag || receive->aim_ == Receive::Aim::kNotice) {
    receive->markReady();
    return true;
  }
  const std::shared_ptr<Held> held = lane.messages.front();
  if (receive->aim_ == Receive::Aim::kTake) lane.messages.pop_front();
  serve(receive, held);
  return true;
}

void Inbox::serve(const std::shared_ptr<Receive>& receive, const std::shared_ptr<Held>& held) {
  const bool takes = receive->aim_ == Receive::Aim::kTake;
  receive->held_ = held;
  // Long strings are payloads, so even a peek needs those received.
  if (held->state == Held::State::kFilled || !(takes || held->arrival.hasBlobs())) {
    return receive->markReady();
  }

  if (held->state == Held::State::kDescribed) {
    Message* message = nullptr;
    py::object failure = failureOf(
        [&] { message = &held->arrival.prepare(takes ? &receive->wish_ : nullptr, descriptor_); });
    const bool abandoned = receive->held_ != held;
    if (failure || abandoned) {
      held->arrival.unprepare();
      if (abandoned) return;
      receive->held_.reset();
      if (takes) putBack(held);
      return receive->fail(std::move(failure));
    }
    setSpilled(*held, !takes);
    startFilling(*message);
  }
  held->followers.push_back(receive);
}

bool Inbox::startNextStep() {
  if (step_ != nullptr) return false;
  if (end_ && head_ == nullptr) {
    const bool any = waiting_ > 0;
    failWaiting(end_);
    return any;
  }
  if (waiting_ == 0 && !Spill::get().pressed()) return false;
  if (head_ != nullptr) return spillHead();
  step_ = std::make_shared<Step>(pipe_->startPeek(descriptor_));
  return true;
}

bool Inbox::spillHead() {
  const std::shared_ptr<Held> held = head_;
  const py::object failure = failureOf([&] {
    if (!Spill::get().hasRoom(spilledBytes_)) Spill::get().raiseFull();
    Message& message = held->arrival.prepare(nullptr, descriptor_);
    setSpilled(*held, true);
    startFilling(message);
  });
  if (!failure) return true;
  // A receive for the head itself may have come meanwhile, and is not in the way.
  if (!stirred_.empty()) return true;
  failWaiting(failure);
  return false;
}

void Inbox::startFilling(Message& message) {
  head_->state = Held::State::kFilling;
  step_ = std::make_shared<Step>(pipe_->startRecvInto(message));
}

void Inbox::failWaiting(const py::object& failure) {
  if (waiting_ == 0) return;
  std::vector<std::shared_ptr<Receive>> receives;
  for (const auto& [tag, lane] : lanes_) {
    receives.insert(receives.end(), lane.receives.begin(), lane.receives.end());
  }
  for (const auto& receive : receives) {
    unpost(*receive);
    receive->fail(failure);
  }
}

void Inbox::post(const std::shared_ptr<Receive>& receive, bool first) {
  auto& receives = lanes_[receive->tag_].receives;
  receive->posted_ = receives.insert(first ? receives.begin() : receives.end(), receive);
  waiting_++;
  stirred_.push_back(receive->tag_);
}

void Inbox::unpost(Receive& receive) {
  if (!receive.posted_) return;
  lanes_.at(receive.tag_).receives.erase(*std::exchange(receive.posted_, std::nullopt));
  waiting_--;
  stirred_.push_back(receive.tag_);
}

void Inbox::putBack(const std::shared_ptr<Held>& held) {
  const int64_t tag = held->arrival.manifest().tag;
  auto& messages = lanes_[tag].messages;
  messages.insert(std::ranges::upper_bound(messages, held->sequence, {}, &Held::sequence), held);
  setSpilled(*held, held->state != Held::State::kDescribed);
  stirred_.push_back(tag);
}

void Inbox::withdraw(const std::shared_ptr<Held>& held) {
  setSpilled(*held, false);
  const auto found = lanes_.find(held->arrival.manifest().tag);
  if (found != lanes_.end()) std::erase(found->second.messages, held);
}

void Inbox::setSpilled(Held& held, bool spilled) {
  if (std::exchange(held.spilled, spilled) == spilled) return;
  const auto bytes = static_cast<int64_t>(held.arrival.bytes());
  spilledBytes_ += spilled ? bytes : -bytes;
  Spill::get().count(spilled ? bytes : -bytes);
}

}  // namespace tensorpipe::python
