#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include <tensorpipe/transport/connection.h>

namespace tensorpipe::transport::ibv {

// Short messages over the TCP connection beside a queue pair. It carries the handshake, and then
// stays, because an idle queue pair never learns that its peer has died.
class Tether final : private loop::Poller {
 public:
  // Either callback may hang up, but neither may destroy it. `socket` is started.
  Tether(loop::Engine& engine, std::shared_ptr<Connection> socket,
         std::function<void(std::string_view)> onMessage, std::function<void(const Error&)> onEnd);

  void send(std::string_view message);
  // Nothing is called afterwards.
  void hangUp();

  int socket() const { return socket_ ? socket_->socket() : -1; }

 private:
  bool poll() override;
  Armed arm() override;
  void disarm() override;
  bool writeSome();
  void deliver();

  std::shared_ptr<Connection> socket_;
  const std::function<void(std::string_view)> onMessage_;
  const std::function<void(const Error&)> onEnd_;
  std::string input_;
  std::string output_;
};

}  // namespace tensorpipe::transport::ibv
