#include "request.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <thread>

#include "tuning.h"

namespace tensorpipe::python {
namespace {

// Lets the thread that is advancing a source finish.
void giveWay() {
  withoutGil([] { std::this_thread::sleep_for(std::chrono::microseconds(20)); });
}

}  // namespace

Doorbell::Doorbell() : bell_(os::Fd::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); })) {
  if (!bell_) own(PyErr_SetFromErrno(PyExc_OSError));
}

void Doorbell::ring(std::weak_ptr<Source> source) {
  std::unique_lock lock(mutex_);
  due_.push_back(std::move(source));
  const bool first = due_.size() == 1;
  lock.unlock();
  if (first) eventfd_write(bell_.get(), 1);
}

void Doorbell::announce(py::object token) {
  tokens_.push_back(std::move(token));
  if (tokens_.size() == 1 && !answering_) eventfd_write(bell_.get(), 1);
}

py::list Doorbell::answer() {
  eventfd_t rings = 0;
  eventfd_read(bell_.get(), &rings);
  std::vector<std::weak_ptr<Source>> due;
  {
    const std::lock_guard lock(mutex_);
    due.swap(due_);
  }
  answering_ = true;
  for (const auto& weak : due) {
    if (const auto source = weak.lock()) source->advance();
  }
  answering_ = false;
  py::list tokens;
  for (const py::object& token : std::exchange(tokens_, {})) tokens.append(token);
  return tokens;
}

// The library calls back at most once an operation, but several doorbells may want to hear of it.
struct Step::Audience {
  std::mutex mutex;
  std::vector<std::shared_ptr<Doorbell>> doorbells;
  std::weak_ptr<Source> source;
  bool done = false;
};

void Step::ringWhenDone(const std::shared_ptr<Doorbell>& doorbell,
                        const std::weak_ptr<Source>& source) {
  const bool first = audience_ == nullptr;
  if (first) {
    audience_ = std::make_shared<Audience>();
    audience_->source = source;
  }
  {
    const std::lock_guard lock(audience_->mutex);
    if (audience_->done) return doorbell->ring(source);
    if (std::ranges::count(audience_->doorbells, doorbell) == 0) {
      audience_->doorbells.push_back(doorbell);
    }
  }
  if (!first) return;
  const auto ringAll = [audience = audience_](const auto&...) {
    const std::lock_guard lock(audience->mutex);
    audience->done = true;
    for (const auto& each : audience->doorbells) each->ring(audience->source);
  };
  if (operation_) {
    operation_.whenDone(ringAll);
  } else {
    lease_.whenDone(ringAll);
  }
}

// The library's thread may be the last to hold the audience, and must not free a doorbell's tokens.
Step::~Step() {
  if (audience_ == nullptr) return;
  std::vector<std::shared_ptr<Doorbell>> doorbells;
  const std::lock_guard lock(audience_->mutex);
  doorbells.swap(audience_->doorbells);
}

void Source::advance() {
  again_ = true;
  if (advancing_) return;
  advancing_ = true;
  while (std::exchange(again_, false)) makeProgress();
  advancing_ = false;
  arm();
}

void Source::arm() {
  if (step_ == nullptr) return;
  for (const auto& [doorbell, count] : watchers_) step_->ringWhenDone(doorbell, weak_from_this());
}

void Source::watch(const std::shared_ptr<Doorbell>& doorbell) {
  if (watchers_[doorbell]++ == 0) arm();
}

void Source::unwatch(const std::shared_ptr<Doorbell>& doorbell) {
  const auto found = watchers_.find(doorbell);
  if (found != watchers_.end() && --found->second == 0) watchers_.erase(found);
}

void Source::checkProcess() const {
  if (!inherited()) return;
  raise(PyExc_RuntimeError,
        "this pipe or listener was inherited through fork and belongs to the parent process: "
        "call connect or listen again in the child");
}

bool Request::poll() {
  source().checkProcess();
  if (!ready_) source().advance();
  return ready_;
}

bool Request::wait(const Deadline& deadline) {
  while (!poll()) {
    const std::shared_ptr<Step> step = source().step();
    if (step == nullptr) {
      giveWay();
    } else {
      const auto slice = deadline.slice(tuning::kWaitSlice);
      withoutGil([&] { step->wait(slice); });
    }
    checkInterrupts();
    if (step != nullptr && !step->done() && deadline.passed()) return poll();
  }
  return true;
}

void Request::notify(const std::shared_ptr<Doorbell>& doorbell, py::object token) {
  forget();
  if (poll()) return doorbell->announce(std::move(token));
  doorbell_ = doorbell;
  token_ = std::move(token);
  source().watch(doorbell);
}

void Request::markReady() {
  ready_ = true;
  if (doorbell_ == nullptr) return;
  doorbell_->announce(std::move(token_));
  forget();
}

void Request::forget() {
  if (doorbell_ != nullptr) source().unwatch(std::exchange(doorbell_, nullptr));
  const py::object dropped = std::move(token_);
}

py::object Request::finish(const Deadline& deadline, const char* awaited) {
  for (;;) {
    try {
      if (!wait(deadline)) raise(PyExc_TimeoutError, concat("timed out waiting for ", awaited));
    } catch (py::error_already_set& error) {
      if (source().inherited()) throw;
      const std::shared_ptr<Request> pending = abandon();
      error.value().attr("pending") = pending ? futuresHelper("Future")(pending) : py::none();
      throw;
    }
    if (py::object result = take()) return result;
  }
}

bool waitForAny(const std::vector<std::shared_ptr<Request>>& requests, const Deadline& deadline) {
  std::vector<std::shared_ptr<Step>> steps;
  std::vector<const Operation*> operations;
  for (bool progressed = true;;) {
    bool any = false;
    for (const auto& request : requests) any = request->poll() || any;
    if (any || (!progressed && deadline.passed())) return any;

    steps.clear();
    operations.clear();
    for (const auto& request : requests) {
      if (auto step = request->source().step()) {
        operations.push_back(&step->operation());
        steps.push_back(std::move(step));
      }
    }
    const auto slice = deadline.slice(tuning::kWaitSlice);
    if (steps.size() < requests.size()) {
      giveWay();
    } else if (steps.empty()) {
      withoutGil([&] { std::this_thread::sleep_for(slice); });
      progressed = false;
    } else {
      withoutGil([&] { progressed = Operation::waitForAny(operations, slice); });
    }
    checkInterrupts();
  }
}

py::object futuresHelper(const char* name) {
  return py::module_::import("tensorpipe._futures").attr(name);
}

}  // namespace tensorpipe::python
