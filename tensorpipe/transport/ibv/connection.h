#pragma once

#include <memory>
#include <optional>

#include <tensorpipe/transport/connection.h>
#include <tensorpipe/transport/ibv/rendezvous.h>
#include <tensorpipe/transport/ibv/rings.h>
#include <tensorpipe/transport/ibv/survey.h>
#include <tensorpipe/transport/ibv/tether.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::transport::ibv {

// Over its tether go a rendezvous, then each side's InboxAddress or the reason that it has none,
// and at the end each side's count of bytes received.
class IbvConnection final : public Connection {
 public:
  enum class Role { kDialled, kAccepted };

  // `socket` is a TCP connection that has not been started.
  IbvConnection(std::shared_ptr<Survey> survey, std::shared_ptr<Connection> socket, Role role)
      : survey_(std::move(survey)), socket_(std::move(socket)), role_(role) {}
  ~IbvConnection() override { sayFarewell(); }

  // The port that has been shown to reach the peer. Null until then.
  const Port* port() const { return rings_ ? &rings_->pair().port() : nullptr; }

  void start(loop::Engine& engine, const Limits& limits) override;
  size_t write(Pieces pieces) override;
  size_t read(Pieces pieces, bool bulk) override;
  size_t undelivered() override;
  bool arm(Interest interest) override;
  int socket() const override { return tether_ ? tether_->socket() : -1; }
  size_t inlineBytes() const override { return tuning::kIbvInlineMessageBytes; }
  void report(PipeInfo& info) const override;

 private:
  void meet(loop::Engine& engine);
  void onMessage(std::string_view message);
  void onLinked(const Error& error, std::unique_ptr<QueuePair> pair);
  void pump();
  void noticeFailure();
  void sayFarewell();
  void end(const Error& error);

  const std::shared_ptr<Survey> survey_;
  // Until it is started.
  std::shared_ptr<Connection> socket_;
  const Role role_;
  std::optional<Tether> tether_;
  std::optional<Rendezvous> rendezvous_;
  std::optional<Rings> rings_;
};

}  // namespace tensorpipe::transport::ibv
