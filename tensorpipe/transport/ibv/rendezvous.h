#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <tensorpipe/transport/ibv/queue_pair.h>

namespace tensorpipe::transport::ibv {

// Connects a queue pair with a peer's, by messages that travel some other way, and proves it.
//
//   caller  -> Ports       what it has
//   chooser -> Proposal    the best pair of ports not yet tried, and its queue pair
//   caller  -> Acceptance  its queue pair; or Refusal
//   chooser                writes a full packet to the caller, and reads it back
//   chooser -> Proven      or the next Proposal, or Defeat
class Rendezvous {
 public:
  struct Setup {
    loop::Engine& engine;
    QueuePair::Use use;
    // The caller must have one at least.
    std::vector<Port> ports;
    // Of the device that all the ports are on. If null, each try makes its own.
    std::shared_ptr<Domain> domain;
    std::function<void(std::string_view message)> send;
    // Called once. It may destroy the rendezvous.
    std::function<void(const Error&, std::unique_ptr<QueuePair>)> done;
  };

  // Starts as the caller.
  explicit Rendezvous(Setup setup);
  // Waits as the chooser. `socket` leads to the peer's host, or is -1.
  Rendezvous(Setup setup, int socket);

  void onMessage(std::string_view bytes);

  // What a chooser that cannot start answers.
  static std::string defeat(const Error& error);

 private:
  enum class Step : uint8_t { kPorts, kProposal, kAcceptance, kRefusal, kProven, kDefeat };
  enum class State { kAwaitingPorts, kAwaitingAnswer, kProbing, kCalling, kFindingPath };
  struct Message;

  void onPorts(std::vector<PortAddress> ports);
  void proposeNext();
  void onProposal(const Message& proposal);
  void answer(const Message& proposal, Error error);
  void onAcceptance(const Message& acceptance);
  void checkProbe(bool timeIsUp);
  void noteFailure(const std::string& reason);
  Error prepare(const Port& port);
  void finish(const Error& error);

  const Setup setup_;
  State state_;
  os::SocketAddress ourHost_;
  os::SocketAddress theirHost_;
  std::vector<PortAddress> theirs_;
  std::vector<PortPair> pairs_;
  size_t tried_ = 0;
  std::string failures_;

  PinnedBuffer probe_;
  size_t probeBytes_ = 0;
  std::unique_ptr<QueuePair> pair_;
  loop::Timer timer_;
  // An errand may outlast this.
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace tensorpipe::transport::ibv
