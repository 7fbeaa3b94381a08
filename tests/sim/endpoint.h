#pragma once

#include <deque>
#include <optional>

#include <tensorpipe/core/protocol.h>
#include <tests/sim/direct_channel.h>
#include <tests/sim/fake_link.h>

namespace tensorpipe::test {

// A Protocol, driven as a pipe and its engine drive it, but one step at a time. It polls only when
// a real engine would, so a missed wake-up shows as a deadlock.
class Endpoint final : private core::Surroundings {
 public:
  using Callback = std::function<void(core::Op&)>;

  Endpoint(Choices& choices, Fabric& fabric, Wire& out, Wire& in);
  ~Endpoint() { kill(); }

  const Limits& limits() const { return limits_; }
  wire::Terms terms() const { return core::termsOf(limits_, routes_); }
  // Not after kill.
  core::Protocol& protocol() { return *protocol_; }

  void establish(const wire::Terms& peer);
  void submit(core::Op& op, Callback callback);
  // Does one thing that is due. False if nothing is.
  bool step();
  // The process dies.
  void kill();

  bool alive() const { return protocol_.has_value(); }
  bool retired() const { return retired_; }
  size_t pendingOps() const { return callbacks_.size(); }

 private:
  void finish(core::Op& op) override;
  void requestFlush() override { flushDue_ = !retired_; }
  void defer(std::function<void()> task) override { deferred_.push_back(std::move(task)); }
  channel::Endpoint endpoint() const override { return channel::Endpoint::kConnect; }

  // No channel of the simulation uses these.
  loop::Engine& engine() override { throw std::logic_error("there is no engine"); }
  transport::Connection& connection() override { throw std::logic_error("there is no connection"); }
  Error issueTicket(channel::Host::Joined, std::string&, channel::Host::Pending&) override {
    throw std::logic_error("there is no listener");
  }
  channel::Host::Pending join(transport::Context*, const std::string&, const std::string&,
                              channel::Host::Joined) override {
    throw std::logic_error("there is no listener");
  }

  void flush();
  void pollOrSleep();
  void runDeferred();
  void runChore();
  void windDown();

  Choices& choices_;
  FakeStream stream_;
  const Limits limits_;
  Chores chores_;
  std::vector<core::RouteSpec> routes_;
  std::optional<core::Protocol> protocol_;

  std::map<core::Op*, Callback> callbacks_;
  std::deque<std::function<void()>> deferred_;
  // Set while it sleeps.
  std::optional<transport::Connection::Interest> armedFor_;
  bool flushDue_ = false;
  bool retired_ = false;
};

}  // namespace tensorpipe::test
