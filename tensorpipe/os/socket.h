// Non-blocking stream sockets, and the addresses of TCP ones.
#pragma once

#include <sys/socket.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/os/fd.h>

namespace tensorpipe::os {

struct SocketAddress {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;

  static SocketAddress from(const sockaddr* address);
  // Of a socket's own end and of its other end. The family is AF_UNSPEC on failure.
  static SocketAddress localOf(int socket);
  static SocketAddress remoteOf(int socket);

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage); }
  int family() const { return storage.ss_family; }

  // "10.0.0.1" or "fe80::1%eth0". Empty unless it is an IP address.
  std::string host() const;
  // "10.0.0.1:80" or "[::1]:80".
  std::string toString() const;
  bool isLoopback() const;
  bool isLinkLocal() const;
};

struct HostAndPort {
  std::string host;
  uint16_t port = 0;

  // Takes "host", "host:port", "[v6]", "[v6]:port" or a bare IPv6 address. ":port" means every
  // interface, and "" means loopback.
  static Error parse(std::string_view text, HostAndPort& result);

  bool isWildcard() const { return host == "0.0.0.0" || host == "::"; }
  std::string toString() const;
};

// Lists the addresses, link-local ones last. Unless `numericOnly`, this may block for long.
Error resolve(const HostAndPort& name, bool numericOnly, std::vector<SocketAddress>& addresses);

Error openSocket(int family, Fd& socket);

// Binds the first address of "host:port" that can be bound. Blocks if the host is a name.
Error listenOnTcp(std::string_view address, Fd& socket);

// Turns off Nagle's delay, and has the kernel probe a silent peer.
Error tuneTcp(int socket, std::chrono::milliseconds unreachableTime);

// Whether both ends of a connected TCP socket are in this network namespace.
bool isWithinHost(int socket);

// The process at the other end of `socket`, as the kernel vouches for it. Over TCP the peer must
// say which process it is, and which descriptor its end has there.
Error peerProcess(int socket, pid_t claimedPid, int claimedFd, pid_t& pid);

}  // namespace tensorpipe::os
