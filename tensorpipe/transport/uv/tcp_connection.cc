#include <tensorpipe/transport/uv/tcp_connection.h>

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <atomic>
#include <climits>
#include <system_error>

#include <tensorpipe/loop/engine.h>
#include <tensorpipe/transport/uv/dialer.h>
#include <tensorpipe/transport/uv/watchdog.h>

namespace tensorpipe::transport::uv {
namespace {

// Moves the pieces with `call`, IOV_MAX at a time, until the socket takes or gives no more. Returns
// the bytes moved, or else what `call` returned.
template <class Call>
ssize_t inBatches(Pieces pieces, Call call) {
  ssize_t total = 0;
  while (true) {
    const Pieces batch = pieces.first(std::min<size_t>(pieces.size(), IOV_MAX));
    pieces = pieces.subspan(batch.size());
    msghdr message{.msg_iov = const_cast<iovec*>(batch.data()), .msg_iovlen = batch.size()};
    const ssize_t moved = call(message);
    if (moved <= 0) return total > 0 ? total : moved;
    total += moved;
    if (pieces.empty() || static_cast<size_t>(moved) < totalLength(batch)) return total;
  }
}

class TcpConnection final : public Connection {
 public:
  explicit TcpConnection(std::string address) : address_(std::move(address)) {}
  explicit TcpConnection(os::Fd accepted) : socket_(std::move(accepted)) {}

  void start(loop::Engine& engine, const Limits& limits) override {
    engine_ = &engine;
    patience_ = limits.unreachableTime;
    if (socket_) return adopt();
    dialer_ = std::make_shared<Dialer>(engine, [this](const Error& error, os::Fd socket) {
      socket_ = std::move(socket);
      if (error) {
        readError_ = writeError_ = error;
      } else {
        adopt();
      }
      dialer_.reset();
      activateUser();
    });
    dialer_->start(address_, patience_);
  }

  size_t write(Pieces pieces) override {
    if (!open_ || writeError_) return 0;
    wakeOnlyWhenAllIsSent(false);
    const ssize_t sent = inBatches(pieces, [fd = socket_.get()](const msghdr& message) {
      if (message.msg_iovlen != 1) return sendmsg(fd, &message, MSG_NOSIGNAL);
      return send(fd, message.msg_iov->iov_base, message.msg_iov->iov_len, MSG_NOSIGNAL);
    });
    if (sent < 0) {
      if (errno == EAGAIN || errno == EINTR) return 0;
      writeError_ = failure(errno);
      // After a local cause, such as ENOMEM, nothing else would end the input or tell the peer.
      shutdown(socket_.get(), SHUT_RDWR);
      return 0;
    }
    mayHoldUnsent_ = true;
    if (engine_->heldByThisThread()) {
      watchdog_.ensureRunning();
    } else {
      wroteUnwatched_ = true;
    }
    return static_cast<size_t>(sent);
  }

  size_t read(Pieces pieces, bool /*bulk*/) override {
    if (!open_ || readError_) return 0;
    const ssize_t received = inBatches(pieces, [fd = socket_.get()](msghdr& message) {
      if (message.msg_iovlen != 1) return recvmsg(fd, &message, 0);
      return recv(fd, message.msg_iov->iov_base, message.msg_iov->iov_len, 0);
    });
    if (received > 0) return static_cast<size_t>(received);
    if (received < 0) {
      if (errno != EAGAIN && errno != EINTR) readError_ = failure(errno);
    } else if (totalLength(pieces) > 0) {
      // The kernel reports an error once, perhaps to write.
      readError_ = writeError_ ? writeError_ : failure(EPIPE);
    }
    return 0;
  }

  size_t undelivered() override {
    if (!mayHoldUnsent_) return 0;
    const size_t unsent = unsentBytes(socket_.get());
    mayHoldUnsent_ = unsent > 0;
    return unsent;
  }

  bool settled() override {
    return !open_ || unreachable_ || unacknowledgedBytes(socket_.get()) == 0 ||
           isDead(socket_.get());
  }

  bool arm(Interest interest) override {
    const bool output = interest.room || interest.delivery;
    // Nothing else would tell a user that only waits for delivery.
    if (open_ && interest.delivery && !writeError_ && (unreachable_ || isDead(socket_.get()))) {
      writeError_ = failure(EPIPE);
    }
    if ((interest.input && readError_) || (output && writeError_)) return false;
    if (!open_) return true;
    if (std::exchange(wroteUnwatched_, false)) watchdog_.ensureRunning();
    if (output) wakeOnlyWhenAllIsSent(!interest.room);
    // Input stays watched while the user polls, so a small message costs no epoll call.
    watchesInput_ = interest.input;
    watcher_.watch(watchesInput_, output);
    return true;
  }

  void disarm() override {
    if (open_) watcher_.watch(watchesInput_, /*writable=*/false);
  }

  size_t readAhead() const override { return tuning::kTcpReadAhead; }
  bool copiesToPages() const override { return true; }
  int socket() const override { return socket_.get(); }

 private:
  void adopt() {
    Error error = os::tuneTcp(socket_.get(), patience_);
    if (!error) error = watcher_.open(*engine_, socket_.get(), [this] { activateUser(); });
    readError_ = writeError_ = error;
    if (error) return;
    peer_ = os::SocketAddress::remoteOf(socket_.get()).toString();
    watchdog_.open(*engine_, socket_.get(), patience_, [this] {
      unreachable_ = true;
      // Reads and writes now fail by themselves, on whichever thread they run.
      shutdown(socket_.get(), SHUT_RDWR);
      activateUser();
    });
    open_ = true;
  }

  // Makes "writable" mean that nothing is left to send. That also limits what write accepts.
  void wakeOnlyWhenAllIsSent(bool wanted) {
    if (wanted == wakesWhenAllIsSent_) return;
    wakesWhenAllIsSent_ = wanted;
    const int lowWater = wanted ? 1 : 0;
    setsockopt(socket_.get(), IPPROTO_TCP, TCP_NOTSENT_LOWAT, &lowWater, sizeof lowWater);
  }

  Error failure(int code) const {
    if (unreachable_ || code == ETIMEDOUT) {
      return describe<PeerLostError>("the peer's host (", peer_, ") has not answered for ",
                                     patience_.count(), " ms");
    }
    if (code == EPIPE || code == ECONNRESET) return makeError<EOFError>();
    if (code == EHOSTUNREACH || code == ENETUNREACH || code == EHOSTDOWN || code == ENETDOWN) {
      return describe<PeerLostError>("the peer's host (", peer_,
                                     ") is lost: ", std::generic_category().message(code));
    }
    return makeError<SystemError>("the connection to " + peer_, code);
  }

  const std::string address_;
  std::string peer_;
  loop::Engine* engine_ = nullptr;
  std::chrono::milliseconds patience_{};
  std::shared_ptr<Dialer> dialer_;
  os::Fd socket_;
  loop::Watcher watcher_;
  Watchdog watchdog_;
  std::atomic<bool> unreachable_ = false;
  bool open_ = false;
  bool watchesInput_ = false;
  bool mayHoldUnsent_ = false;
  bool wroteUnwatched_ = false;
  bool wakesWhenAllIsSent_ = false;
};

}  // namespace

std::shared_ptr<Connection> dialTcp(std::string address) {
  return std::make_shared<TcpConnection>(std::move(address));
}

std::shared_ptr<Connection> wrapTcp(os::Fd accepted) {
  return std::make_shared<TcpConnection>(std::move(accepted));
}

bool isTcp(const Connection& connection) {
  return dynamic_cast<const TcpConnection*>(&connection) != nullptr;
}

}  // namespace tensorpipe::transport::uv
