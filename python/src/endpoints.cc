#include "endpoints.h"

#include <tensorpipe/core/context.h>
#include <tensorpipe/core/error.h>

#include "spill.h"

namespace tensorpipe::python {
namespace {

// One context serves the process, so that one caller's wait runs every pipe. A forked child leaves
// its parent's alone.
struct ProcessContext {
  const std::shared_ptr<Context> context = makeContext();
  const unsigned generation = os::forkGeneration();
};
ProcessContext* current = nullptr;

bool hasContext() {
  return current != nullptr && current->generation == os::forkGeneration();
}

Context& context() {
  if (!hasContext()) current = new ProcessContext;
  return *current->context;
}

bool decide(py::handle choice, bool otherwise) {
  return choice.is_none() ? otherwise : choice.cast<bool>();
}

}  // namespace

void shutDown() {
  beginExit();
  if (hasContext()) withoutGil([] { current->context->join(); });
}

Connection dial(const std::string& url, py::handle timeout) {
  const Deadline deadline(timeout);
  const std::shared_ptr<Pipe> pipe = context().connect(url);
  for (;;) {
    Outcome outcome;
    withoutGil([&] { outcome = pipe->awaitEstablished(deadline.slice(tuning::kWaitSlice)); });
    if (outcome.ok()) return {pipe};
    checkInterrupts();
    if (outcome.timedOut()) {
      if (deadline.passed()) raise(PyExc_TimeoutError, "timed out waiting for the handshake");
    } else if (!pipe->info().transport.empty()) {
      // A peer that answered and has already gone may have left messages to read.
      return {pipe};
    } else {
      raise(outcome.error);
    }
  }
}

Endpoint::Endpoint(Connection& connection, bool allowPickle)
    : pipe_(*connection.pipe),
      inbox_(makeSource<Inbox>(std::move(connection.pipe))),
      allowPickle_(allowPickle) {
  pipe_.startSend(Parcel::greeting(allowPickle)).detach(nullptr);
  Spill::get().add(inbox_);
}

void Endpoint::check(int64_t tag) const {
  inbox_->checkProcess();
  if (closed_) raise(Error(std::make_shared<PipeClosedError>()));
  if (tag == kGreetingTag) raise(PyExc_ValueError, "that tag is out of range");
}

std::shared_ptr<Send> Endpoint::startSend(py::handle nest, int64_t tag, bool copy,
                                          py::handle allowPickle) {
  check(tag);
  const auto mayPickle = [&] {
    return allowPickle.is_none() ? allowPickle_ || peerAllowsPickle() : allowPickle.cast<bool>();
  };
  return makeSource<Send>(pipe_, inbox_, Parcel(encode(nest, mayPickle), tag, !copy), !copy);
}

bool Endpoint::peerAllowsPickle() {
  if (!inbox_->greeted()) {
    const auto greeting = Receive::start(inbox_, Receive::Aim::kGreeting, kGreetingTag);
    try {
      greeting->finish(Deadline(tuning::kGreetingTime), "the peer's greeting");
    } catch (py::error_already_set& error) {
      if (!error.matches(PyExc_TimeoutError)) throw;
    }
  }
  return inbox_->peerAllowsPickle();
}

std::shared_ptr<Receive> Endpoint::startRecv(py::handle into, py::handle device, int64_t tag,
                                             py::handle allowPickle) {
  check(tag);
  return Receive::start(inbox_, Receive::Aim::kTake, tag,
                        Wish(into, device, decide(allowPickle, allowPickle_)));
}

std::shared_ptr<Receive> Endpoint::start(Receive::Aim aim, int64_t tag) {
  check(tag);
  return Receive::start(inbox_, aim, tag);
}

PipeInfo Endpoint::info() const {
  inbox_->checkProcess();
  PipeInfo info;
  withoutGil([&] { info = pipe_.info(); });
  // Greetings are not the caller's messages.
  if (info.messagesSent > 0) info.messagesSent--;
  if (info.messagesReceived > 0) info.messagesReceived--;
  info.counters["spilled_bytes"] = inbox_->spilledBytes();
  return info;
}

void Endpoint::close() {
  if (std::exchange(closed_, true) || inbox_->inherited()) return;
  inbox_->close();
  // This returns after the close has run, so that the peer hears of it even if we die at once.
  withoutGil([&] { pipe_.info(); });
  inbox_->advance();
}

class Acceptor::Accept final : public Request {
 public:
  Accept(std::shared_ptr<Acceptor> acceptor, bool takes)
      : acceptor_(std::move(acceptor)), takes_(takes) {}

  Source& source() override { return *acceptor_; }

  void serve() {
    auto& pipes = acceptor_->pipes_;
    if (takes_ && !pipes.empty()) {
      pipe_ = std::move(pipes.front());
      pipes.pop_front();
    }
    markReady();
  }

  py::object take() override {
    if (!takes_) return py::none();
    if (pipe_ == nullptr) raise(acceptor_->end_);
    return py::cast(Connection{std::move(pipe_)});
  }

  bool cancel() override {
    acceptor_->checkProcess();
    abandon();
    return true;
  }

  std::shared_ptr<Request> abandon() override {
    forget();
    std::erase_if(acceptor_->waiting_, [this](const auto& accept) { return accept.get() == this; });
    if (pipe_ != nullptr) acceptor_->pipes_.push_front(std::move(pipe_));
    acceptor_->advance();
    return nullptr;
  }

 private:
  const std::shared_ptr<Acceptor> acceptor_;
  const bool takes_;
  std::shared_ptr<Pipe> pipe_;
};

Acceptor::Acceptor(const std::string& url, bool withoutKey) {
  Context& process = context();
  std::exception_ptr failure;
  withoutGil([&] {
    try {
      listener_ = withoutKey ? process.listenWithoutKey({url}) : process.listen({url});
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  });
  try {
    if (failure) std::rethrow_exception(failure);
  } catch (const std::runtime_error& error) {
    const auto* exception = dynamic_cast<const Exception*>(&error);
    if (const auto cause = exception ? exception->error().castToType<SystemError>() : nullptr) {
      PyErr_SetObject(PyExc_OSError, py::make_tuple(cause->errorCode(), error.what()).ptr());
      throw py::error_already_set();
    }
    raise(PyExc_OSError, error.what());
  }
}

std::shared_ptr<Request> Acceptor::startAccept(bool takes) {
  checkProcess();
  auto self = std::static_pointer_cast<Acceptor>(shared_from_this());
  return waiting_.emplace_back(std::make_shared<Accept>(std::move(self), takes));
}

void Acceptor::close() {
  if (inherited()) return;
  end_ = Error(std::make_shared<ListenerClosedError>());
  listener_->close();
  // This returns after the close has run, so that the address can be bound again.
  std::shared_ptr<Pipe> none;
  withoutGil([&] { listener_->startAccept(none).wait(); });
  advance();
}

void Acceptor::makeProgress() {
  for (;;) {
    if (step_ != nullptr && step_->done()) {
      if (const Error error = std::exchange(step_, nullptr)->result()) {
        end_ = error;
      } else {
        pipes_.push_back(std::move(incoming_));
      }
    }
    if (end_) pipes_.clear();
    while (!waiting_.empty() && (end_ || !pipes_.empty())) {
      const std::shared_ptr<Accept> accept = std::move(waiting_.front());
      waiting_.pop_front();
      accept->serve();
    }
    if (waiting_.empty() || step_ != nullptr) return;
    step_ = std::make_shared<Step>(listener_->startAccept(incoming_));
  }
}

}  // namespace tensorpipe::python
