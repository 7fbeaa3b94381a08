#pragma once

#include <map>
#include <string>

#include <tensorpipe/os/fd.h>

namespace tensorpipe::transport::shm {

// The Unix socket beside a pair of rings. It wakes the peer, carries descriptors, and ends when the
// peer does. Its name is abstract, so nothing is left in the file system.
class Doorbell {
 public:
  Doorbell() = default;
  explicit Doorbell(os::Fd socket) : socket_(std::move(socket)) {}

  static Error listen(const std::string& name, os::Fd& socket);
  // A SystemError with EAGAIN means that the listener's backlog is full.
  Error connect(const std::string& name);

  void ring() const;
  Error sendFd(int fd, uint64_t& number);
  Error takeFd(uint64_t number, os::Fd& fd);

  // Takes in what has arrived.
  void drain();
  void allowFds(size_t count) { mostFds_ = count; }

  int socket() const { return socket_.get(); }
  uint64_t fdsReceived() const { return fdsReceived_; }
  bool peerGone() const { return peerGone_; }

 private:
  bool receive();

  os::Fd socket_;
  std::map<uint64_t, os::Fd> fds_;
  size_t mostFds_ = 4;
  uint64_t fdsSent_ = 0;
  uint64_t fdsReceived_ = 0;
  bool peerGone_ = false;
};

}  // namespace tensorpipe::transport::shm
