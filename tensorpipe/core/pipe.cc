#include <tensorpipe/core/pipe.h>

#include <tensorpipe/core/access.h>
#include <tensorpipe/core/pipe_state.h>
#include <tensorpipe/core/prepare.h>

namespace tensorpipe {

namespace {

using core::Access;
using core::Op;

Op& makeOp(Op::Kind kind, core::PipeState& state, void* result = nullptr) {
  Op& op = Op::make(kind, &state);
  op.result = result;
  return op;
}

}  // namespace

Pipe::Pipe(std::shared_ptr<core::PipeState> state) : state_(std::move(state)) {}

Pipe::~Pipe() {
  close();
}

TP_HOT void Pipe::write(Message message, write_callback_fn fn) {
  Op& op = makeOp(Op::Kind::kWrite, *state_);
  op.callback.swap(fn);
  Access::callBack(op, prepareWrite(op, message, state_->inlineBytes()), *state_);
}

TP_HOT void Pipe::readDescriptor(read_descriptor_callback_fn fn) {
  Op& op = makeOp(Op::Kind::kDescribe, *state_);
  op.descriptorCallback.swap(fn);
  Access::callBack(op, {}, *state_);
}

TP_HOT void Pipe::read(Allocation allocation, read_callback_fn fn) {
  Op& op = makeOp(Op::Kind::kRead, *state_);
  op.callback.swap(fn);
  Access::callBack(op, prepareRead(op, allocation), *state_);
}

Outcome Pipe::awaitEstablished(Timeout timeout) {
  return Access::await(makeOp(Op::Kind::kReady, *state_), {}, state_, timeout);
}

TP_HOT Outcome Pipe::send(const Message& message, Timeout timeout) {
  Op& op = makeOp(Op::Kind::kWrite, *state_);
  return Access::await(op, prepareWrite(op, message, state_->inlineBytes()), state_, timeout);
}

Outcome Pipe::peek(Descriptor& descriptor, Timeout timeout) {
  return Access::await(makeOp(Op::Kind::kPeek, *state_, &descriptor), {}, state_, timeout);
}

TP_HOT Outcome Pipe::recv(OwnedMessage& message, Timeout timeout) {
  return Access::await(makeOp(Op::Kind::kRecv, *state_, &message), {}, state_, timeout);
}

TP_HOT Outcome Pipe::recvInto(Message& message, Timeout timeout) {
  Op& op = makeOp(Op::Kind::kRecvInto, *state_, &message);
  return Access::await(op, prepareRecvInto(op, message), state_, timeout);
}

Operation Pipe::startSend(const Message& message) {
  Op& op = makeOp(Op::Kind::kWrite, *state_);
  return Access::start(op, prepareWrite(op, message, state_->inlineBytes()), state_);
}

Operation Pipe::startPeek(Descriptor& descriptor) {
  return Access::start(makeOp(Op::Kind::kPeek, *state_, &descriptor), {}, state_);
}

Operation Pipe::startRecv(OwnedMessage& message) {
  return Access::start(makeOp(Op::Kind::kRecv, *state_, &message), {}, state_);
}

Operation Pipe::startRecvInto(Message& message) {
  Op& op = makeOp(Op::Kind::kRecvInto, *state_, &message);
  return Access::start(op, prepareRecvInto(op, message), state_);
}

const std::string& Pipe::getRemoteName() {
  return state_->remoteName();
}

PipeInfo Pipe::info() const {
  if (state_->engine().inherited()) return {state_->remoteName(), core::inheritedError().what()};
  PipeInfo info;
  state_->engine().call([&] { info = state_->info(); });
  return info;
}

void Pipe::close() {
  if (!state_->engine().inherited()) state_->engine().submit([state = state_] { state->close(); });
}

void core::Access::withChannel(Pipe& pipe, std::string_view kind,
                               const std::function<void(channel::Channel*)>& use) {
  loop::Engine& engine = pipe.state_->engine();
  if (engine.inherited()) return use(nullptr);
  engine.call([&] { use(pipe.state_->protocol().channel(kind)); });
}

}  // namespace tensorpipe
