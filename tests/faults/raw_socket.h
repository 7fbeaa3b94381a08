// Plain sockets, for playing a client or a server that is not TensorPipe.
#pragma once

#include <sys/socket.h>

#include <string>
#include <utility>
#include <vector>

#include <tensorpipe/os/socket.h>

namespace tensorpipe::test {

class RawSocket {
 public:
  static RawSocket dial(const os::SocketAddress& address);
  // On a free port of loopback.
  static RawSocket listen();

  RawSocket(RawSocket&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  ~RawSocket();

  int fd() const { return fd_; }
  os::SocketAddress address() const { return os::SocketAddress::localOf(fd_); }
  std::string url() const { return "uv://" + address().toString(); }
  RawSocket accept() const;

  // As much as the other end takes.
  void send(const std::string& bytes) const;
  // Waits for some bytes. Empty at the end.
  std::string receive() const;
  // Waits until the other end has hung up, and returns what it sent.
  std::string receiveAll() const;

 private:
  explicit RawSocket(int fd);

  int fd_;
};

// The addresses of the listening sockets that this process has made since it made this object.
class NewListeners {
 public:
  NewListeners() : before_(listeningDescriptors()) {}
  std::vector<os::SocketAddress> addresses() const;

 private:
  static std::vector<int> listeningDescriptors();

  std::vector<int> before_;
};

// What passed in each direction.
struct Recording {
  std::string fromClient;
  std::string fromServer;
};

// Passes bytes on until either end hangs up.
Recording relay(const RawSocket& client, const RawSocket& server);

}  // namespace tensorpipe::test
