#include <tensorpipe/transport/uv/watchdog.h>

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>

namespace tensorpipe::transport::uv {
namespace {

constexpr int kChecksWithinPatience = 8;

size_t queued(int socket, unsigned long request) {
  int bytes = 0;
  return ioctl(socket, request, &bytes) == 0 ? static_cast<size_t>(bytes) : 0;
}

tcp_info infoOf(int socket) {
  tcp_info info{};
  socklen_t length = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &length);
  return info;
}

}  // namespace

size_t unsentBytes(int socket) {
  return queued(socket, SIOCOUTQNSD);
}

size_t unacknowledgedBytes(int socket) {
  return queued(socket, SIOCOUTQ);
}

bool isDead(int socket) {
  return infoOf(socket).tcpi_state == TCP_CLOSE;
}

void Watchdog::open(loop::Engine& engine, int socket, std::chrono::milliseconds patience,
                    std::function<void()> onUnreachable) {
  engine_ = &engine;
  socket_ = socket;
  patience_ = patience;
  onUnreachable_ = std::move(onUnreachable);
}

void Watchdog::begin() {
  silentSince_ = loop::Clock::now();
  schedule();
}

void Watchdog::schedule() {
  using std::chrono::milliseconds;
  const milliseconds interval =
      std::clamp(patience_ / kChecksWithinPatience, milliseconds(10), milliseconds(60'000));
  timer_.start(*engine_, interval, [this] { check(); });
}

void Watchdog::check() {
  const tcp_info info = infoOf(socket_);
  if (info.tcpi_state == TCP_CLOSE || unacknowledgedBytes(socket_) == 0) return;
  const auto now = loop::Clock::now();
  // Behind a closed window the peer owes nothing but answers to probes, and may skip one. With no
  // route to it, nothing is even sent, and the kernel counts that as probes too.
  const bool owesAnswer = info.tcpi_unacked > 0 || info.tcpi_probes > 1;
  const auto lastAnswer = now - std::chrono::milliseconds(info.tcpi_last_ack_recv);
  silentSince_ = owesAnswer ? std::max(silentSince_, lastAnswer) : now;
  if (std::chrono::floor<std::chrono::milliseconds>(now - silentSince_) >= patience_) {
    return onUnreachable_();
  }
  schedule();
}

}  // namespace tensorpipe::transport::uv
