#include <tensorpipe/transport/shm/doorbell.h>

#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/socket.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::transport::shm {

namespace {

using namespace std::string_view_literals;

// The original TensorPipe uses the bare name, and does not survive a stranger's descriptors.
constexpr std::string_view kPrefix = "\0tp:"sv;
constexpr char kRing = 'r';
constexpr char kCarriesFd = 'f';

Error addressOf(const std::string& name, os::SocketAddress& address) {
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - kPrefix.size();
  if (name.size() > kLongest) {
    return describe<LogicError>("shm://", printable(name), ": a name has at most ", kLongest,
                                " bytes");
  }
  const std::string path = std::string(kPrefix) + name;
  auto* local = reinterpret_cast<sockaddr_un*>(address.get());
  local->sun_family = AF_UNIX;
  path.copy(local->sun_path, path.size());
  address.length = offsetof(sockaddr_un, sun_path) + path.size();
  return {};
}

bool upstreamListensAt(const std::string& name) {
  std::istringstream sockets = os::contentsOf("/proc/net/unix");
  for (std::string line; std::getline(sockets, line);) {
    line.erase(line.find_last_not_of('@') + 1);
    if (line.ends_with(" @" + name)) return true;
  }
  return false;
}

// A few bytes, and room for one descriptor.
struct Packet {
  std::array<char, 64> bytes{kCarriesFd};
  iovec piece{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // The exact length, so that the kernel never installs a second descriptor.
  msghdr header{nullptr, 0, &piece, 1, control.data(), CMSG_LEN(sizeof(int)), 0};
};

}  // namespace

Error Doorbell::listen(const std::string& name, os::Fd& socket) {
  os::SocketAddress address;
  if (Error error = addressOf(name, address)) return error;
  if (Error error = os::openSocket(AF_UNIX, socket)) return error;
  if (bind(socket.get(), address.get(), address.length) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0) {
    return systemError("listen on shm://", printable(name));
  }
  return {};
}

Error Doorbell::connect(const std::string& name) {
  os::SocketAddress address;
  if (Error error = addressOf(name, address)) return error;
  if (Error error = socket_ ? Error() : os::openSocket(AF_UNIX, socket_)) return error;
  if (::connect(socket_.get(), address.get(), address.length) == 0) return {};
  const int code = errno;
  if (code == ECONNREFUSED && upstreamListensAt(name)) {
    return describe<ProtocolError>(
        "shm://", printable(name),
        " belongs to another program, such as "
        "the original (upstream) TensorPipe, whose wire format is another");
  }
  return makeError<SystemError>("connect to shm://" + printable(name), code);
}

TP_RARE void Doorbell::ring() const {
  // If the socket is full, the peer is being woken already. A peer that cannot be woken would hang.
  if (send(socket_.get(), &kRing, 1, MSG_NOSIGNAL) < 0 && errno != EAGAIN) {
    shutdown(socket_.get(), SHUT_RDWR);
  }
}

Error Doorbell::sendFd(int fd, uint64_t& number) {
  Packet packet;
  packet.piece.iov_len = 1;
  cmsghdr* control = CMSG_FIRSTHDR(&packet.header);
  control->cmsg_len = CMSG_LEN(sizeof fd);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(control), &fd, sizeof fd);
  if (sendmsg(socket_.get(), &packet.header, MSG_NOSIGNAL) < 0) {
    return systemError("passing a descriptor to the peer");
  }
  number = fdsSent_++;
  return {};
}

Error Doorbell::takeFd(uint64_t number, os::Fd& fd) {
  while (number >= fdsReceived_ && receive()) {
  }
  auto entry = fds_.extract(number);
  if (!entry) {
    return describe<RouteError>(
        "a descriptor from the peer did not arrive: this process may be at "
        "its limit of open files");
  }
  fd = std::move(entry.mapped());
  return {};
}

void Doorbell::drain() {
  // The socket stays readable if there is more, so a flood cannot hold the engine here.
  receive();
}

bool Doorbell::receive() {
  Packet packet;
  ssize_t count = 0;
  int code = 0;
  const auto receivePacket = [&] {
    count = recvmsg(socket_.get(), &packet.header, MSG_CMSG_CLOEXEC);
    code = errno;
    const cmsghdr* control = count > 0 ? CMSG_FIRSTHDR(&packet.header) : nullptr;
    int received = -1;
    if (control && control->cmsg_type == SCM_RIGHTS && control->cmsg_len == CMSG_LEN(sizeof(int))) {
      std::memcpy(&received, CMSG_DATA(control), sizeof received);
    }
    return received;
  };
  // By reference, or each wake-up would allocate.
  os::Fd fd = os::Fd::open(std::cref(receivePacket));
  if (count <= 0) {
    peerGone_ = peerGone_ || count == 0 || (code != EAGAIN && code != EINTR);
    return false;
  }
  // A read ends at the byte that carries a descriptor, which counts even if it had to be dropped.
  if (packet.bytes[count - 1] == kCarriesFd) {
    if (fd && fds_.size() < mostFds_) fds_.emplace(fdsReceived_, std::move(fd));
    fdsReceived_++;
  }
  return true;
}

}  // namespace tensorpipe::transport::shm
