// The library's own way into its public handles, and how a call hands over its operation.
#pragma once

#include <tensorpipe/channel/context.h>
#include <tensorpipe/core/listener.h>
#include <tensorpipe/core/op.h>
#include <tensorpipe/core/pipe.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe {

class Context;

namespace core {

class ContextState;

struct Access {
  // Stock libtorch exports the control blocks that make_shared would use for upstream's classes of
  // these names. A deleter of our own makes it another type.
  template <class Handle, class... Args>
  static std::shared_ptr<Handle> makeHandle(Args&&... args) {
    return {new Handle(std::forward<Args>(args)...), [](Handle* handle) { delete handle; }};
  }

  static ContextState& stateOf(Context& context);
  static const std::shared_ptr<PipeState>& stateOf(Pipe& pipe) { return pipe.state_; }

  // Runs `use` on the pipe's engine, with null unless the pipe is established and has that channel.
  static void withChannel(Pipe& pipe, std::string_view kind,
                          const std::function<void(channel::Channel*)>& use);

  // The three ways to hand over a prepared operation. `mistake` is what preparing it found.

  template <class State>
  static void callBack(Op& op, const Error& mistake, State& state) {
    op.classic = true;
    loop::Engine& engine = state.engine();
    const bool plain = !mistake && !trace::enabled() && !engine.inherited();
    TP_LIKELY(plain && engine.mayRunAtOnce()) ? state.begin(op) : submitForCallback(op, mistake);
  }

  template <class State>
  static Operation start(Op& op, const Error& mistake, const std::shared_ptr<State>& state) {
    submitOrReject(op, mistake);
    return wrap(op, state);
  }

  template <class State>
  static Outcome await(Op& op, const Error& mistake, const std::shared_ptr<State>& state,
                       const Timeout& timeout) {
    Outcome outcome;
    if (!runUntil(op, mistake, timeout, outcome.error)) outcome.pending = wrap(op, state);
    return outcome;
  }

 private:
  static void submitForCallback(Op& op, const Error& mistake);
  static void submitOrReject(Op& op, const Error& mistake);
  // False if the operation goes on. Otherwise it has been released.
  static bool runUntil(Op& op, const Error& mistake, const Timeout& timeout, Error& result);
  static Operation wrap(Op& op, std::shared_ptr<void> owner);
};

}  // namespace core
}  // namespace tensorpipe
