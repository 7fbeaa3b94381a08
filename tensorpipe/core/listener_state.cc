#include <tensorpipe/core/listener_state.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/core/access.h>
#include <tensorpipe/core/error.h>
#include <tensorpipe/core/pipe_state.h>

namespace tensorpipe::core {

ListenerState::ListenerState(std::shared_ptr<ContextState> context, Plan plan)
    : context_(std::move(context)), plan_(std::move(plan)) {
  for (const auto& [transport, socket] : plan_.sockets) {
    logDecision("listening on ", printable(transport->name), "://", printable(socket->addr()),
                plan_.key.empty() ? ", without a key" : ", with a key");
    addresses_.emplace(transport->name, socket->addr());
    if (firstTransport_.empty()) firstTransport_ = transport->name;
  }
}

void ListenerState::open() {
  const auto sockets = std::move(plan_.sockets);
  if (!context_->enroll(shared_from_this())) {
    error_ = makeError<ContextClosedError>();
    return;
  }
  context_->openChannelDoors(*plan_.backends);
  for (const auto& [transport, socket] : sockets) {
    if (Error error = context_->doorkeeper().open(socket, transport, this)) return fail(error);
  }
}

void ListenerState::begin(Op& op) {
  accepts_.push(&op);
  settle();
  if (!error_) context_->doorkeeper().admitWaiting(*this);
}

bool ListenerState::withdraw(Op& op) {
  if (!accepts_.remove(&op)) return false;
  op.error = makeError<CancelledError>();
  op.finish(engine());
  return true;
}

void ListenerState::receive(Handshake& handshake, std::string peerName) {
  auto pipe =
      std::make_shared<PipeState>(context_, channel::Endpoint::kListen, std::move(peerName));
  pipe->adopt(handshake, plan_.key);
  pipes_.push(std::move(pipe));
  settle();
}

void ListenerState::settle() {
  while (!accepts_.empty() && (error_ || !pipes_.empty())) {
    Op& op = *accepts_.pop();
    op.error = error_;
    if (!error_) {
      auto& result = *static_cast<std::shared_ptr<Pipe>*>(op.result);
      // Dropping a pipe that the caller left there must not happen in the middle of this.
      if (result) engine().defer([old = std::move(result)] {});
      result = Access::makeHandle<Pipe>(pipes_.pop());
    }
    op.finish(engine());
  }
}

void ListenerState::close() {
  fail(makeError<ListenerClosedError>());
}

void ListenerState::fail(const Error& error) {
  if (error_) return;
  error_ = error;
  context_->doorkeeper().close(*this);
  while (!pipes_.empty()) pipes_.pop()->close();
  settle();
  context_->release(*this);
}

}  // namespace tensorpipe::core
