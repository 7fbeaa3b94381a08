#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/common/fifo.h>
#include <tensorpipe/loop/task.h>
#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/os/socket.h>

namespace tensorpipe::transport::uv {

// Turns "host:port" into a connected socket, trying the host's addresses in order. Dropping it
// cancels that.
class Dialer : public std::enable_shared_from_this<Dialer> {
 public:
  // Called once, inside start or later. It may drop the dialer.
  using Dialled = std::function<void(const Error&, os::Fd)>;

  Dialer(loop::Engine& engine, Dialled dialled) : engine_(engine), dialled_(std::move(dialled)) {}

  // Gives up on addresses that have not answered within `patience`.
  void start(const std::string& address, std::chrono::milliseconds patience);

 private:
  void resolveElsewhere();
  void tryAll(const std::vector<os::SocketAddress>& addresses);
  void tryNext();
  Error begin();
  void onReady();
  void onSilence();
  void giveUpOnCurrent(const Error& cause);
  Error failure(int code) const;
  void finish(const Error& error);

  loop::Engine& engine_;
  Dialled dialled_;
  os::HostAndPort name_;
  std::chrono::milliseconds patience_{};
  std::chrono::milliseconds waited_{};
  Fifo<os::SocketAddress> candidates_;
  os::SocketAddress current_;
  Error firstFailure_;
  os::Fd socket_;
  loop::Watcher watcher_;
  loop::Timer timer_;
};

}  // namespace tensorpipe::transport::uv
