#include <tensorpipe/transport/uv/dialer.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/log.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/loop/errands.h>

namespace tensorpipe::transport::uv {
namespace {

// While others wait their turn, a silent address gets this long: enough for one lost SYN.
constexpr std::chrono::milliseconds kTurn{2000};

}  // namespace

void Dialer::start(const std::string& address, std::chrono::milliseconds patience) {
  patience_ = patience;
  if (const Error error = os::HostAndPort::parse(address, name_)) return finish(error);
  if (name_.port == 0) {
    return finish(describe<LogicError>("bad address ", printable(address),
                                       ": connecting needs a port, as in host:port"));
  }
  std::vector<os::SocketAddress> addresses;
  if (os::resolve(name_, /*numericOnly=*/true, addresses)) return resolveElsewhere();
  tryAll(addresses);
}

void Dialer::resolveElsewhere() {
  struct Answer {
    Error error;
    std::vector<os::SocketAddress> addresses;
  };
  auto answer = std::make_shared<Answer>();
  const Error error = engine_.service<loop::Errands>().run(
      [answer, name = name_, wanted = weak_from_this()] {
        if (wanted.expired()) return;
        answer->error = os::resolve(name, /*numericOnly=*/false, answer->addresses);
      },
      [answer, weak = weak_from_this()] {
        const std::shared_ptr<Dialer> self = weak.lock();
        if (!self) return;
        if (answer->error) return self->finish(answer->error);
        self->tryAll(answer->addresses);
      });
  if (error) finish(error);
}

void Dialer::tryAll(const std::vector<os::SocketAddress>& addresses) {
  for (const os::SocketAddress& address : addresses) candidates_.push(address);
  tryNext();
}

void Dialer::tryNext() {
  while (!candidates_.empty()) {
    current_ = candidates_.pop();
    const Error error = begin();
    // Within one host the kernel has usually connected already.
    if (!error) return onReady();
    giveUpOnCurrent(error);
  }
  finish(firstFailure_);
}

Error Dialer::begin() {
  watcher_.close();
  timer_.cancel();
  if (Error error = os::openSocket(current_.family(), socket_)) return error;
  const bool begun = connect(socket_.get(), current_.get(), current_.length) == 0 ||
                     errno == EINPROGRESS || errno == EINTR;
  return begun ? Error() : failure(errno);
}

void Dialer::onReady() {
  int code = 0;
  socklen_t length = sizeof code;
  if (getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &code, &length) != 0) code = errno;
  const std::string remote = os::SocketAddress::remoteOf(socket_.get()).toString();
  if (code == 0 && !remote.empty()) {
    // With nobody listening, a socket that is given the very port that it dials meets itself.
    if (remote != os::SocketAddress::localOf(socket_.get()).toString()) return finish({});
    code = ECONNREFUSED;
  }
  if (code != 0) {
    giveUpOnCurrent(failure(code));
    return tryNext();
  }

  if (timer_.running()) return;
  if (const Error error = watcher_.open(engine_, socket_.get(), [this] { onReady(); })) {
    return finish(error);
  }
  watcher_.watch(/*readable=*/false, /*writable=*/true);
  const auto left = std::max(patience_ - waited_, std::chrono::milliseconds(1));
  const auto wait = candidates_.empty() ? left : std::min(kTurn, patience_ / 2);
  waited_ += wait;
  timer_.start(engine_, wait, [this] { onSilence(); });
}

void Dialer::onSilence() {
  if (waited_ >= patience_) return finish(failure(ETIMEDOUT));
  // Its backlog may only be full, so it gets another turn.
  candidates_.push(current_);
  tryNext();
}

void Dialer::giveUpOnCurrent(const Error& cause) {
  logDecision(cause.what());
  if (!firstFailure_) firstFailure_ = cause;
}

Error Dialer::failure(int code) const {
  const std::string wanted = name_.toString();
  const std::string tried = current_.toString();
  return makeError<SystemError>(
      "connecting to " + (tried == wanted ? tried : concat(printable(wanted), " at ", tried)),
      code);
}

void Dialer::finish(const Error& error) {
  const std::shared_ptr<Dialer> keepAlive = shared_from_this();
  watcher_.close();
  timer_.cancel();
  dialled_(error, error ? os::Fd() : std::move(socket_));
}

}  // namespace tensorpipe::transport::uv
