#pragma once

#include <tensorpipe/core/context_state.h>
#include <tensorpipe/core/protocol.h>

namespace tensorpipe::core {

// What is behind a Pipe: it ties a Protocol to an engine and a connection, from the handshake until
// the last frame has left.
class PipeState final : public Op::Target,
                        private Surroundings,
                        private loop::Poller,
                        public std::enable_shared_from_this<PipeState> {
 public:
  PipeState(std::shared_ptr<ContextState> context, channel::Endpoint endpoint,
            std::string remoteName);

  // Any thread.
  loop::Engine& engine() override { return Poller::engine(); }
  const std::string& remoteName() const { return remoteName_; }
  size_t inlineBytes() const { return inlineBytes_.load(std::memory_order_relaxed); }

  // The engine's holder. One of the first two comes before all else.
  void dial(const Error& error, const Dialer::Request& request);
  void adopt(Handshake& handshake, std::string key);
  void begin(Op& op) override;
  bool withdraw(Op& op) override { return protocol_.withdraw(op); }
  void close() override;
  const Protocol& protocol() const { return protocol_; }
  PipeInfo info() const;

 private:
  void finish(Op& op) override;
  void requestFlush() override;
  void defer(std::function<void()> task) override;
  transport::Connection& connection() override { return *handshake_.connection; }
  channel::Endpoint endpoint() const override { return endpoint_; }
  Error issueTicket(channel::Host::Joined joined, std::string& ticket,
                    channel::Host::Pending& pending) override;
  channel::Host::Pending join(transport::Context* transport, const std::string& address,
                              const std::string& ticket, channel::Host::Joined joined) override;

  bool poll() override;
  Armed arm() override;
  void disarm() override;
  void flush() override;

  size_t budget();
  void establish(Handshake& handshake);
  void reportTrace(Op& op) const;
  void windDown();
  void retire();

  const std::shared_ptr<ContextState> context_;
  const channel::Endpoint endpoint_;
  const std::string remoteName_;
  std::atomic<size_t> inlineBytes_{tuning::kInlineMessageBytes};
  Dialer::Request request_;
  std::unique_ptr<Dialer> dialer_;
  Handshake handshake_;
  Protocol protocol_;
  BulkTurns::Ticket ticket_;
  loop::Timer linger_;
  bool answeredGoodbye_ = false;
  bool retired_ = false;
};

}  // namespace tensorpipe::core
