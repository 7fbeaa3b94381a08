#include <tensorpipe/core/listener.h>

#include <tensorpipe/core/access.h>
#include <tensorpipe/core/listener_state.h>
#include <tensorpipe/core/url.h>

namespace tensorpipe {

namespace {

using core::Access;
using core::Op;

Op& makeAccept(core::ListenerState& state, std::shared_ptr<Pipe>& pipe) {
  Op& op = Op::make(Op::Kind::kAccept, &state);
  op.result = &pipe;
  return op;
}

}  // namespace

Listener::Listener(std::shared_ptr<core::ListenerState> state) : state_(std::move(state)) {}

Listener::~Listener() {
  close();
}

void Listener::accept(accept_callback_fn fn) {
  auto pipe = std::make_shared<std::shared_ptr<Pipe>>();
  Op& op = makeAccept(*state_, *pipe);
  op.callback = [pipe, fn = std::move(fn)](const Error& error) {
    if (fn) fn(error, std::move(*pipe));
  };
  Access::callBack(op, {}, *state_);
}

Outcome Listener::accept(std::shared_ptr<Pipe>& pipe, Timeout timeout) {
  return Access::await(makeAccept(*state_, pipe), {}, state_, timeout);
}

Operation Listener::startAccept(std::shared_ptr<Pipe>& pipe) {
  return Access::start(makeAccept(*state_, pipe), {}, state_);
}

const std::map<std::string, std::string>& Listener::addresses() const {
  return state_->addresses();
}

const std::string& Listener::address(const std::string& transport) const {
  const auto entry = addresses().find(transport);
  if (entry != addresses().end()) return entry->second;
  throw std::invalid_argument("this listener has no URL of the transport \"" +
                              printable(transport) + '"');
}

std::string Listener::url(const std::string& transport) const {
  const std::string& scheme = transport.empty() ? state_->firstTransport() : transport;
  return core::Url{scheme, address(scheme), state_->keyInUrl()}.toString();
}

void Listener::close() {
  if (!state_->engine().inherited()) state_->engine().submit([state = state_] { state->close(); });
}

}  // namespace tensorpipe
