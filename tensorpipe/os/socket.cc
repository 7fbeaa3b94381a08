#include <tensorpipe/os/socket.h>

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::os {
namespace {

const sockaddr_in& asV4(const SocketAddress& address) {
  return *reinterpret_cast<const sockaddr_in*>(&address.storage);
}

const sockaddr_in6& asV6(const SocketAddress& address) {
  return *reinterpret_cast<const sockaddr_in6*>(&address.storage);
}

// A dual-stack socket shows its IPv4 ends as IPv6 addresses.
SocketAddress unmapped(const SocketAddress& address) {
  if (address.family() != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&asV6(address).sin6_addr)) {
    return address;
  }
  sockaddr_in plain{.sin_family = AF_INET, .sin_port = asV6(address).sin6_port};
  std::memcpy(&plain.sin_addr, &asV6(address).sin6_addr.s6_addr[12], sizeof plain.sin_addr);
  return SocketAddress::from(reinterpret_cast<const sockaddr*>(&plain));
}

bool setOption(int socket, int level, int option, int value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

int optionOf(int socket, int option) {
  int value = -1;
  socklen_t length = sizeof value;
  getsockopt(socket, SOL_SOCKET, option, &value, &length);
  return value;
}

Error listenOn(const SocketAddress& address, Fd& socket) {
  Fd made;
  if (Error error = openSocket(address.family(), made)) return error;
  // The kernel cuts the backlog down to the most that it allows.
  constexpr int kBacklog = 1 << 16;
  if (!setOption(made.get(), SOL_SOCKET, SO_REUSEADDR, 1) ||
      bind(made.get(), address.get(), address.length) != 0 || listen(made.get(), kBacklog) != 0) {
    return systemError("listening on ", address.toString());
  }
  socket = std::move(made);
  return {};
}

Error verifyTcpPeer(int socket, pid_t claimedPid, int claimedFd) {
  const Fd process =
      Fd::open([&] { return static_cast<int>(syscall(SYS_pidfd_open, claimedPid, 0)); });
  if (!process) return systemError("finding the peer's process (pidfd_open)");
  const Fd end = Fd::open(
      [&] { return static_cast<int>(syscall(SYS_pidfd_getfd, process.get(), claimedFd, 0)); });
  if (!end) return systemError("examining the peer's process (pidfd_getfd)");
  if (optionOf(end.get(), SO_PROTOCOL) != IPPROTO_TCP ||
      SocketAddress::localOf(end.get()).toString() != SocketAddress::remoteOf(socket).toString() ||
      SocketAddress::remoteOf(end.get()).toString() != SocketAddress::localOf(socket).toString()) {
    return describe<RouteError>("process ", claimedPid, " here is not the peer");
  }
  return {};
}

}  // namespace

SocketAddress SocketAddress::from(const sockaddr* address) {
  SocketAddress result;
  if (address == nullptr) return result;
  result.length = address->sa_family == AF_INET6  ? sizeof(sockaddr_in6)
                  : address->sa_family == AF_INET ? sizeof(sockaddr_in)
                                                  : sizeof(sa_family_t);
  std::memcpy(&result.storage, address, result.length);
  return result;
}

SocketAddress SocketAddress::localOf(int socket) {
  SocketAddress result;
  return getsockname(socket, result.get(), &result.length) == 0 ? unmapped(result)
                                                                : SocketAddress();
}

SocketAddress SocketAddress::remoteOf(int socket) {
  SocketAddress result;
  return getpeername(socket, result.get(), &result.length) == 0 ? unmapped(result)
                                                                : SocketAddress();
}

std::string SocketAddress::host() const {
  if (family() != AF_INET && family() != AF_INET6) return {};
  std::array<char, NI_MAXHOST> text{};
  if (getnameinfo(get(), length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return {};
  }
  return text.data();
}

std::string SocketAddress::toString() const {
  if (family() != AF_INET && family() != AF_INET6) return {};
  const uint16_t port = family() == AF_INET ? asV4(*this).sin_port : asV6(*this).sin6_port;
  return HostAndPort{host(), ntohs(port)}.toString();
}

bool SocketAddress::isLoopback() const {
  if (family() == AF_INET) return ntohl(asV4(*this).sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
  return family() == AF_INET6 && IN6_IS_ADDR_LOOPBACK(&asV6(*this).sin6_addr);
}

bool SocketAddress::isLinkLocal() const {
  constexpr uint32_t kLinkLocalNet = 169 << 8 | 254;
  if (family() == AF_INET) return ntohl(asV4(*this).sin_addr.s_addr) >> 16 == kLinkLocalNet;
  return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&asV6(*this).sin6_addr);
}

Error HostAndPort::parse(std::string_view text, HostAndPort& result) {
  text = trimmed(text);
  const auto invalid = [&](const char* cause) {
    return describe<LogicError>("bad address ", printable(text), ": ", cause);
  };
  std::string_view host = text;
  std::string_view rest;
  if (text.starts_with('[')) {
    const size_t close = text.find(']');
    if (close == std::string_view::npos) return invalid("the [ is not closed");
    host = text.substr(1, close - 1);
    rest = text.substr(close + 1);
    if (host.empty()) return invalid("there is no host between [ and ]");
    if (!rest.empty() && rest[0] != ':') return invalid("only :port may follow the ]");
  } else if (std::count(text.begin(), text.end(), ':') == 1) {
    host = text.substr(0, text.find(':'));
    rest = text.substr(host.size());
  }
  if (std::any_of(host.begin(), host.end(), [](unsigned char c) { return c <= ' ' || c == '/'; })) {
    return invalid("a host has no spaces, slashes or control characters");
  }

  uint16_t port = 0;
  if (!rest.empty()) {
    const char* end = rest.data() + rest.size();
    const auto parsed = std::from_chars(rest.data() + 1, end, port);
    if (parsed.ec != std::errc() || parsed.ptr != end) {
      return invalid("the port must be a number from 0 to 65535");
    }
  }
  if (host.empty()) host = rest.empty() ? "127.0.0.1" : "0.0.0.0";
  result = {std::string(host), port};
  return {};
}

std::string HostAndPort::toString() const {
  return (host.find(':') == std::string::npos ? host : "[" + host + "]") + ":" +
         std::to_string(port);
}

Error resolve(const HostAndPort& name, bool numericOnly, std::vector<SocketAddress>& addresses) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV | (numericOnly ? AI_NUMERICHOST : 0),
                       .ai_family = AF_UNSPEC,
                       .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  const int status =
      getaddrinfo(name.host.c_str(), std::to_string(name.port).c_str(), &hints, &list);
  if (status == EAI_SYSTEM) return systemError("resolving ", printable(name.host));
  if (status != 0) {
    return describe<DescribedError>("resolving ", printable(name.host), ": ", gai_strerror(status));
  }
  addresses.clear();
  for (const addrinfo* entry = list; entry != nullptr; entry = entry->ai_next) {
    addresses.push_back(SocketAddress::from(entry->ai_addr));
  }
  freeaddrinfo(list);
  std::stable_partition(addresses.begin(), addresses.end(),
                        [](const SocketAddress& address) { return !address.isLinkLocal(); });
  return {};
}

Error openSocket(int family, Fd& socket) {
  socket =
      Fd::open([&] { return ::socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  return socket ? Error() : systemError("opening a socket");
}

Error listenOnTcp(std::string_view address, Fd& socket) {
  HostAndPort name;
  std::vector<SocketAddress> candidates;
  if (Error error = HostAndPort::parse(address, name)) return error;
  if (Error error = resolve(name, /*numericOnly=*/false, candidates)) return error;
  // Many systems list 127.0.1.1 first for their own name, where no other host can reach them.
  std::stable_partition(candidates.begin(), candidates.end(), [](const SocketAddress& candidate) {
    return !candidate.isLoopback() && !candidate.isLinkLocal();
  });
  Error first;
  for (const SocketAddress& candidate : candidates) {
    Error error = listenOn(candidate, socket);
    // With the port taken on one address, clients that dial the name could reach its other owner.
    if (!error || error.castToType<SystemError>()->errorCode() == EADDRINUSE) return error;
    if (!first) first = error;
  }
  return first;
}

Error tuneTcp(int socket, std::chrono::milliseconds unreachableTime) {
  constexpr int64_t kLongestInterval = 32767;
  const int64_t seconds = std::chrono::ceil<std::chrono::seconds>(unreachableTime).count();
  const auto interval = static_cast<int>(std::clamp<int64_t>(seconds / 6, 1, kLongestInterval));
  const auto probes = static_cast<int>(std::clamp<int64_t>(seconds / interval - 1, 1, 127));
  const bool tuned = setOption(socket, IPPROTO_TCP, TCP_NODELAY, 1) &&
                     setOption(socket, IPPROTO_TCP, TCP_KEEPIDLE, interval) &&
                     setOption(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval) &&
                     setOption(socket, IPPROTO_TCP, TCP_KEEPCNT, probes) &&
                     setOption(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  if (!tuned) return systemError("setting TCP options");
  // Within a host nothing is congested, and pacing, as BBR does it, only costs timers.
  constexpr std::string_view kUnpaced = "reno";
  if (isWithinHost(socket)) {
    setsockopt(socket, IPPROTO_TCP, TCP_CONGESTION, kUnpaced.data(), kUnpaced.size());
  }
  return {};
}

bool isWithinHost(int socket) {
  const SocketAddress remote = SocketAddress::remoteOf(socket);
  const std::string host = remote.host();
  return remote.isLoopback() || (!host.empty() && host == SocketAddress::localOf(socket).host());
}

Error peerProcess(int socket, pid_t claimedPid, int claimedFd, pid_t& pid) {
  if (optionOf(socket, SO_DOMAIN) != AF_UNIX) {
    if (Error error = verifyTcpPeer(socket, claimedPid, claimedFd)) {
      return isWithinHost(socket)
                 ? error
                 : describe<RouteError>("the peer is on another host or in another container");
    }
    pid = claimedPid;
    return {};
  }
  ucred peer{};
  socklen_t length = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0) {
    return systemError("asking for the peer's process");
  }
  if (peer.pid <= 0) return describe<RouteError>("the peer is in another PID namespace");
  pid = peer.pid;
  return {};
}

}  // namespace tensorpipe::os
