#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include <tensorpipe/os/fd.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe::transport {

// A listening socket, and how the sockets accepted from it become connections. Every transport
// meets its peers over a socket, so the core does the accepting for all.
class Listener final {
 public:
  using Wrap = std::function<std::shared_ptr<Connection>(os::Fd socket)>;

  Listener(os::Fd socket, std::string address, Wrap wrap)
      : socket_(std::move(socket)), address_(std::move(address)), wrap_(std::move(wrap)) {}

  // What to pass to connect.
  const std::string& addr() const { return address_; }
  int socket() const { return socket_.get(); }
  std::shared_ptr<Connection> wrap(os::Fd accepted) const { return wrap_(std::move(accepted)); }
  void close() { socket_.reset(); }

 private:
  os::Fd socket_;
  std::string address_;
  Wrap wrap_;
};

}  // namespace tensorpipe::transport
