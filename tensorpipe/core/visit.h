// The handshake of the side that listens.
#pragma once

#include <tensorpipe/core/dialer.h>

namespace tensorpipe::core {

class Doorkeeper;

// Who gets the pipes of a listening socket.
class Reception {
 public:
  virtual const std::string& key() const = 0;
  virtual std::shared_ptr<const Backends> backends() const = 0;
  // Pipes that wait for accept.
  virtual size_t unaccepted() const = 0;
  virtual void receive(Handshake& handshake, std::string peerName) = 0;

 protected:
  ~Reception() = default;
};

// What a ticket lets further connections of a pipe do.
struct Pass {
  std::string key;
  // A channel's connections go here.
  channel::Host::Joined joined;
  // Or else one of them, or the first, becomes the pipe's own.
  Reception* reception = nullptr;
  std::shared_ptr<const Backends> backends;
  size_t usesLeft = std::numeric_limits<size_t>::max();
  bool setUp = false;
  std::string ticket;
};

// One accepted connection, until it has been handed on or dropped.
class Visit {
 public:
  enum class Stage {
    kStranger,
    // It has the key, but too many pipes wait for accept.
    kWaiting,
    kWelcomed,
  };

  Visit(Doorkeeper& doorkeeper, std::shared_ptr<transport::Connection> connection,
        std::string transport, int64_t priority, Reception* reception);

  // Answers a new pipe's first connection.
  void welcome();

  Stage stage() const { return stage_; }
  bool silent() const { return !dialogue_.greeted(); }
  // It counts as a pipe that waits for accept.
  bool holdsPlace() const {
    return stage_ == Stage::kWelcomed && challenge_.ticket.empty() && pass_ && !pass_->setUp;
  }
  loop::Clock::time_point arrivedAt() const { return arrivedAt_; }
  const Reception* reception() const { return reception_; }

 private:
  void onHello(wire::Hello& hello);
  void onProof(const wire::Proof& proof);
  void admit();
  void joinChannel();
  void awaitSetup();
  void onSetup(wire::Setup& setup);
  void refuse(const Error& error);

  Doorkeeper& doorkeeper_;
  const std::string transport_;
  const int64_t priority_;
  const loop::Clock::time_point arrivedAt_ = loop::Clock::now();
  Reception* reception_;
  Stage stage_ = Stage::kStranger;
  Challenge challenge_;
  // A channel's pass is not kept, so that its owner can end it.
  std::shared_ptr<Pass> pass_;
  Dialogue dialogue_;
};

}  // namespace tensorpipe::core
