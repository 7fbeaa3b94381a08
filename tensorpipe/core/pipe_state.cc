#include <tensorpipe/core/pipe_state.h>

#include <sys/socket.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/core/error.h>

namespace tensorpipe::core {

namespace {

// How long a closed pipe goes on trying to tell its peer.
constexpr std::chrono::seconds kLingerTime{2};

}  // namespace

PipeState::PipeState(std::shared_ptr<ContextState> context, channel::Endpoint endpoint,
                     std::string remoteName)
    : Poller(context->engine()),
      context_(std::move(context)),
      endpoint_(endpoint),
      remoteName_(std::move(remoteName)),
      protocol_(*this, context_->limits()),
      ticket_(context_->bulkTurns()) {}

void PipeState::dial(const Error& error, const Dialer::Request& request) {
  if (error || !context_->enroll(shared_from_this())) {
    retired_ = true;
    protocol_.fail(error ? error : makeError<ContextClosedError>());
    return protocol_.flush();
  }
  request_ = request;
  dialer_ = std::make_unique<Dialer>(engine(), context_->limits(), request,
                                     [this](const Error& failure, Handshake& handshake) {
                                       dialer_.reset();
                                       failure ? protocol_.fail(failure) : establish(handshake);
                                     });
}

void PipeState::adopt(Handshake& handshake, std::string key) {
  context_->enroll(shared_from_this());
  request_.key = std::move(key);
  establish(handshake);
}

void PipeState::establish(Handshake& handshake) {
  handshake_ = std::move(handshake);
  logDecision("the pipe to \"", printable(remoteName_), "\" uses ",
              printable(handshake_.transport));
  inlineBytes_ = std::min(connection().inlineBytes(), tuning::kInlineMessageBytes);
  connection().setUser(this);
  protocol_.establish(connection(), handshake_.backends->routes(),
                      std::exchange(handshake_.peer, {}));
  activate();
}

void PipeState::begin(Op& op) {
  const bool isWrite = op.kind == Op::Kind::kWrite;
  if (TP_LIKELY(op.classic || isWrite)) op.count(engine());
  if (TP_LIKELY(handshake_.connection) && (!isWrite || op.heldLeft > 0)) anticipate();
  protocol_.submit(op, /*polled=*/engine().driving());
}

void PipeState::close() {
  dialer_.reset();
  protocol_.close();
}

TP_HOT void PipeState::finish(Op& op) {
  if (op.trace) reportTrace(op);
  op.finish(engine());
}

TP_RARE void PipeState::reportTrace(Op& op) const {
  const auto trace = std::move(op.trace);
  trace::Activity& activity = trace->activity;
  activity.pipe = handshake_.pipeId;
  activity.dialled = endpoint_ == channel::Endpoint::kConnect;
  activity.remoteName = remoteName_;
  activity.done = loop::Clock::now();
  if (activity.started == trace::Activity::Time()) activity.started = activity.done;
  activity.error = op.error;
  trace::report(activity, trace->range);
}

void PipeState::requestFlush() {
  if (!retired_) scheduleFlush();
}

void PipeState::defer(std::function<void()> task) {
  engine().defer([self = shared_from_this(), task = std::move(task)] { task(); });
}

Error PipeState::issueTicket(channel::Host::Joined joined, std::string& ticket,
                             channel::Host::Pending& pending) {
  std::shared_ptr<Pass> pass;
  if (Error error = context_->doorkeeper().issue({request_.key, std::move(joined)}, pass))
    return error;
  // The listener may have been closed since, so another address can follow the ticket.
  std::string address;
  if (const Transport* tcp = handshake_.backends->findKind("uv")) {
    Error error = context_->doorkeeper().addressForLanes(*tcp, connection().socket(), address);
    if (error) return error;
  }
  ticket = pass->ticket + address;
  pending = std::move(pass);
  return {};
}

channel::Host::Pending PipeState::join(transport::Context* transport, const std::string& address,
                                       const std::string& ticket, channel::Host::Joined joined) {
  auto knock = std::make_shared<std::optional<Knock>>();
  const Limits& limits = context_->limits();
  const std::string moved = ticket.substr(std::min(ticket.size(), kTicketBytes));
  auto connection =
      transport ? transport->connect(address)
                : request_.transport->context->connect(moved.empty() ? request_.address : moved);
  knock->emplace(
      engine(), limits, limits.handshakeTime / kUpgradeShareOfTime, std::move(connection),
      Challenge{.key = request_.key, .ticket = ticket.substr(0, kTicketBytes)},
      [&self = *knock, joined = std::move(joined)](const Error& error, wire::Welcome& /*empty*/) {
        joined(error, self->dialogue().release());
      });
  return knock;
}

// A visitor keeps nobody waiting, and what it leaves costs a wake-up.
size_t PipeState::budget() {
  const bool alone = engine().busyPollers() <= 1 + context_->bulkTurns().waitingPipes();
  return alone || !engine().driving() ? tuning::kBytesPerLoneTurn : tuning::kBytesPerTurn;
}

TP_HOT bool PipeState::poll() {
  if (!ticket_.admit()) return true;
  const uint64_t before = protocol_.bytesReceived();
  const bool worked = protocol_.poll(budget());
  ticket_.report(TP_UNLIKELY(protocol_.expectsBulk()) ? protocol_.bytesReceived() - before : 0);
  if (protocol_.finished()) windDown();
  return worked;
}

loop::Poller::Armed PipeState::arm() {
  if (protocol_.rest() || !connection().arm(protocol_.interest())) return Armed::kBusy;
  ticket_.report(0);
  // Nothing signals that the peer's host has acknowledged the last bytes.
  return protocol_.finished() && protocol_.allWritten() ? Armed::kCannot : Armed::kYes;
}

void PipeState::disarm() {
  connection().disarm();
}

TP_HOT void PipeState::flush() {
  protocol_.flush(budget());
  if (TP_UNLIKELY(protocol_.peerEnded()) && !std::exchange(answeredGoodbye_, true)) {
    // The peer lingers until its last bytes are acknowledged, which TCP would put off.
    shutdown(connection().socket(), SHUT_WR);
  }
  if (protocol_.finished()) return windDown();
  if (TP_UNLIKELY(protocol_.needsPolling())) activate();
}

TP_RARE void PipeState::windDown() {
  if (!handshake_.connection || protocol_.peerEnded() || connection().readError() ||
      connection().writeError() || (protocol_.allWritten() && connection().settled())) {
    return retire();
  }
  if (linger_.running()) return;
  linger_.start(engine(), kLingerTime, [this] { retire(); });
  activate();
}

void PipeState::retire() {
  if (std::exchange(retired_, true)) return;
  logDecision("the pipe to \"", printable(remoteName_), "\" has ended: ", protocol_.error().what());
  dialer_.reset();
  linger_.cancel();
  if (handshake_.connection) connection().setUser(nullptr);
  handshake_.connection.reset();
  deactivate();
  ticket_.report(0);
  context_->release(*this);
}

PipeInfo PipeState::info() const {
  PipeInfo info{remoteName_};
  info.transport = handshake_.transport;
  info.passedOverTransports = handshake_.passedOverTransports;
  protocol_.report(info);
  if (handshake_.connection) handshake_.connection->report(info);
  return info;
}

}  // namespace tensorpipe::core
