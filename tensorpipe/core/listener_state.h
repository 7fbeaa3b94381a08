#pragma once

#include <tensorpipe/core/context_state.h>

namespace tensorpipe::core {

// What is behind a Listener: it pairs established pipes with accepts.
class ListenerState final : public Op::Target,
                            private Reception,
                            public std::enable_shared_from_this<ListenerState> {
 public:
  struct Plan {
    std::shared_ptr<const Backends> backends;
    std::vector<std::pair<const Transport*, std::shared_ptr<transport::Listener>>> sockets;
    std::string key;
    std::string keyInUrl;
  };

  ListenerState(std::shared_ptr<ContextState> context, Plan plan);

  // Any thread.
  loop::Engine& engine() override { return context_->engine(); }
  const std::map<std::string, std::string>& addresses() const { return addresses_; }
  const std::string& firstTransport() const { return firstTransport_; }
  const std::string& keyInUrl() const { return plan_.keyInUrl; }

  // The engine's holder.
  void open();
  void begin(Op& op) override;
  bool withdraw(Op& op) override;
  void close() override;

 private:
  const std::string& key() const override { return plan_.key; }
  std::shared_ptr<const Backends> backends() const override { return context_->backends(); }
  size_t unaccepted() const override { return pipes_.size(); }
  void receive(Handshake& handshake, std::string peerName) override;

  void fail(const Error& error);
  void settle();

  const std::shared_ptr<ContextState> context_;
  Plan plan_;
  std::map<std::string, std::string> addresses_;
  std::string firstTransport_;
  Fifo<Op*> accepts_;
  Fifo<std::shared_ptr<PipeState>> pipes_;
  Error error_;
};

}  // namespace tensorpipe::core
