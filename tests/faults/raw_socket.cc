#include <tests/faults/raw_socket.h>

#include <netinet/in.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include <tests/support/process.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

}  // namespace

RawSocket::RawSocket(int fd) : fd_(checked(fd, "making a socket")) {
  const timeval limit{patience().count(), 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(fd_, SOL_SOCKET, option, &limit, sizeof limit);
  }
}

RawSocket::~RawSocket() {
  if (fd_ >= 0) close(fd_);
}

RawSocket RawSocket::dial(const os::SocketAddress& address) {
  RawSocket raw(socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  checked(connect(raw.fd_, address.get(), address.length), "connect");
  return raw;
}

RawSocket RawSocket::listen() {
  RawSocket raw(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  checked(bind(raw.fd_, reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback), "bind");
  checked(::listen(raw.fd_, SOMAXCONN), "listen");
  return raw;
}

RawSocket RawSocket::accept() const {
  return RawSocket(accept4(fd_, nullptr, nullptr, SOCK_CLOEXEC));
}

void RawSocket::send(const std::string& bytes) const {
  ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

std::string RawSocket::receive() const {
  std::string bytes(1 << 16, '\0');
  const ssize_t length = recv(fd_, bytes.data(), bytes.size(), 0);
  if (length < 0 && errno == EAGAIN) giveUp("the other end neither spoke nor hung up");
  bytes.resize(std::max<ssize_t>(length, 0));
  return bytes;
}

std::string RawSocket::receiveAll() const {
  std::string all;
  for (std::string bytes; !(bytes = receive()).empty();) all += bytes;
  return all;
}

std::vector<int> NewListeners::listeningDescriptors() {
  std::vector<int> listening;
  for (const auto& [fd, target] : openDescriptors()) {
    int listens = 0;
    socklen_t length = sizeof listens;
    getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &length);
    if (listens) listening.push_back(fd);
  }
  return listening;
}

std::vector<os::SocketAddress> NewListeners::addresses() const {
  std::vector<os::SocketAddress> addresses;
  for (const int fd : listeningDescriptors()) {
    if (!std::binary_search(before_.begin(), before_.end(), fd)) {
      addresses.push_back(os::SocketAddress::localOf(fd));
    }
  }
  return addresses;
}

Recording relay(const RawSocket& client, const RawSocket& server) {
  Recording recording;
  while (true) {
    std::array<pollfd, 2> ends{{{client.fd(), POLLIN, 0}, {server.fd(), POLLIN, 0}}};
    poll(ends.data(), ends.size(), -1);
    const bool clientSpoke = ends[0].revents != 0;
    const std::string bytes = (clientSpoke ? client : server).receive();
    if (bytes.empty()) return recording;
    (clientSpoke ? recording.fromClient : recording.fromServer) += bytes;
    (clientSpoke ? server : client).send(bytes);
  }
}

}  // namespace tensorpipe::test
