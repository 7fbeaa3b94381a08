// The handshake of the side that connects.
#pragma once

#include <tensorpipe/core/backends.h>
#include <tensorpipe/core/dialogue.h>
#include <tensorpipe/core/proof.h>

namespace tensorpipe::core {

// A further connection that hangs leaves time to go on without it.
constexpr int kUpgradeShareOfTime = 4;

// What a handshake ends with, on either side.
struct Handshake {
  std::shared_ptr<transport::Connection> connection;
  std::shared_ptr<const Backends> backends;
  std::string transport;
  wire::Terms peer;
  uint64_t pipeId = 0;
  std::map<std::string, std::string> passedOverTransports;
};

// One connection, from dialling to the listener's welcome.
class Knock {
 public:
  // It may destroy the Knock. An error may follow the welcome, while the dialogue goes on.
  using Answered = std::function<void(const Error&, wire::Welcome&)>;

  // `challenge` has the key and the ticket.
  Knock(loop::Engine& engine, const Limits& limits, std::chrono::milliseconds time,
        std::shared_ptr<transport::Connection> connection, Challenge challenge, Answered answered);

  Dialogue& dialogue() { return dialogue_; }

 private:
  void onChallenge(const wire::Hello& hello);
  void awaitWelcome();
  void fail(const Error& error);

  Challenge challenge_;
  Answered answered_;
  Dialogue dialogue_;
};

// Dials, and then moves to the best transport that really works.
class Dialer {
 public:
  // It fires once, and may destroy the Dialer.
  using Finished = std::function<void(const Error&, Handshake&)>;

  struct Request {
    std::shared_ptr<const Backends> backends;
    const Transport* transport = nullptr;
    std::string address;
    std::string key;
    // Of this side's context.
    std::string name;
  };

  Dialer(loop::Engine& engine, const Limits& limits, Request request, Finished finished);

 private:
  void onWelcome(wire::Welcome& welcome);
  void tryNextUpgrade();
  void passOver(const std::string& name, std::string reason);
  void setUp(Knock& knock, const Transport& transport);
  void finish(const Error& cause);

  loop::Engine& engine_;
  const Limits limits_;
  const Request request_;
  Finished finished_;
  Handshake result_;
  wire::Welcome welcome_;
  size_t nextUpgrade_ = 0;
  bool settingUp_ = false;
  std::unique_ptr<Knock> first_;
  std::unique_ptr<Knock> upgrade_;
};

}  // namespace tensorpipe::core
