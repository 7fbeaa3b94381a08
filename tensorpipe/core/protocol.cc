#include <tensorpipe/core/protocol.h>

#include <tensorpipe/core/error.h>

namespace tensorpipe::core {

namespace {

// Far above the answers that any honest peer can have outstanding.
constexpr size_t kMostUnreadAnswers = 256 * tuning::kMiB;

}  // namespace

wire::Terms termsOf(const Limits& limits, const std::vector<RouteSpec>& routes) {
  wire::Terms terms{limits.metadataBytes, limits.tensorsPerMessage, limits.messageBytes,
                    limits.unreadBytes};
  for (const RouteSpec& route : routes)
    terms.routes.push_back(route.problem.empty() ? route.kind : "");
  return terms;
}

void Protocol::establish(wire::Stream& stream, const std::vector<RouteSpec>& routes,
                         const wire::Terms& peer) {
  stream_ = &stream;
  reader_.emplace(stream, wire::FrameReader::Mode::kReadAhead);
  inbox_.attach(*reader_);
  link_.open = true;
  link_.writer.setStaggering(stream.copiesToPages());
  outbox_.setTerms(peer);
  for (const RouteSpec& spec : routes) {
    link_.routes.push_back(std::make_unique<Route>(link_, spec, peer.routes));
  }
  while (!awaitingReady_.empty()) link_.surroundings.finish(*awaitingReady_.pop());
  link_.surroundings.requestFlush();
}

void Protocol::submit(Op& op, bool polled) {
  if (finished_ || op.kind == Op::Kind::kReady) return submitOther(op);
  op.kind == Op::Kind::kWrite ? submitWrite(op, polled) : submitRead(op, polled);
}

TP_RARE void Protocol::submitOther(Op& op) {
  stream_ || error_ ? finishWith(op, error_) : awaitingReady_.push(&op);
}

TP_HOT void Protocol::submitWrite(Op& op, bool polled) {
  const bool lone = TP_LIKELY(writesSinceFlush_++ == 0 && !batching_ && link_.open);
  const bool guessable =
      TP_UNLIKELY(op.heldLeft > 0) && lone && !outbox_.awaitsPeer() && exposures_.prepareGuess(op);
  if (!lone || !outbox_.sendAtOnce(op, *stream_)) {
    outbox_.add(op);
  } else if (guessable) {
    toGuess_ = op.sequence;
    // A guess may have to allocate on a device, which a call that only visits must not wait for.
    if (polled) guess();
  }
  link_.surroundings.requestFlush();
}

TP_OUT_OF_LINE void Protocol::guess() {
  Op* op = outbox_.sent(*std::exchange(toGuess_, std::nullopt));
  if (op && link_.open) exposures_.guess(*op);
}

TP_HOT void Protocol::submitRead(Op& op, bool polled) {
  if (TP_UNLIKELY(callbacksFail_) && op.classic && !error_) return finishWith(op, peerError_);
  mayPrepare_ = op.kind == Op::Kind::kDescribe;
  if (op.kind != Op::Kind::kRead || error_) {
    inbox_.add(op);
  } else if (Error mistake = inbox_.addRead(op)) {
    return fail(mistake);
  }
  if (TP_UNLIKELY(error_ || !stream_)) return;
  draining_ = false;
  if (Error error = inbox_.serve()) return fail(error);
  if (Error error = receiveForNewRead(polled)) return fail(error);
  // It may be resting already, and would keep the memory of the message that it had spilled.
  if (TP_UNLIKELY(!polled)) inbox_.trim();
  if (peerError_ || inbox_.failure()) link_.surroundings.requestFlush();
}

bool Protocol::withdraw(Op& op) {
  if (!outbox_.withdraw(op) && !inbox_.withdraw(op) && !awaitingReady_.remove(&op)) return false;
  finishWith(op, makeError<CancelledError>());
  link_.surroundings.requestFlush();
  return true;
}

TP_RARE void Protocol::finishWith(Op& op, const Error& error) {
  op.error = error;
  link_.surroundings.finish(op);
}

bool Protocol::poll(size_t budget) {
  if (!stream_) return false;
  if (TP_UNLIKELY(toGuess_)) guess();
  const bool hasOutput = TP_UNLIKELY(!link_.writer.empty() || outbox_.awaitsDelivery());
  const bool hasWork = hasOutput || TP_UNLIKELY(reader_->hasBuffered()) || stream_->mayHaveInput();
  if (hasWork && exchangeBytes(budget, hasOutput)) return true;
  if (TP_UNLIKELY(mayPrepare_) && !hasOutput) {
    mayPrepare_ = false;
    inbox_.prepareForMessage();
  }
  return false;
}

bool Protocol::exchangeBytes(size_t budget, bool hasOutput) {
  const auto progress = [&] { return steps_ + reader_->received() + link_.writer.written(); };
  const uint64_t before = progress();
  receive(budget);
  if (hasOutput) {
    const bool awaitedDelivery = outbox_.awaitsDelivery();
    flush(budget);
    steps_ += awaitedDelivery && !outbox_.awaitsDelivery() ? 1 : 0;
  }
  return progress() != before;
}

bool Protocol::rest() {
  if (!stream_) return false;
  if (!std::exchange(draining_, true) && poll()) return true;
  reader_->trim();
  inbox_.trim();
  link_.writer.trim();
  return false;
}

transport::Connection::Interest Protocol::interest() const {
  return {.input = !reader_->ended(),
          .room = !link_.writer.empty(),
          .delivery = outbox_.awaitsDelivery() && link_.open};
}

bool Protocol::needsPolling() const {
  if (!stream_) return false;
  return !link_.writer.empty() || (link_.open ? outbox_.awaitsDelivery() : !peerError_);
}

TP_HOT void Protocol::flush(size_t budget) {
  if (writesSinceFlush_ > 0) batching_ = std::exchange(writesSinceFlush_, 0) > 1;
  exposures_.advance();
  pulls_.advance();
  uploads_.advance();
  loans_.advance();
  if (stream_) send(budget);
  settle();
}

void Protocol::send(size_t budget) {
  wire::FrameWriter& writer = link_.writer;
  for (bool accepting = true;;) {
    while (link_.open && writer.pending() < tuning::kWriteAheadBytes) {
      const bool fedMessage = outbox_.feedOne();
      if (!link_.bulk.feedOne() && !fedMessage) break;
    }
    if (TP_LIKELY(writer.empty()) || !accepting) break;
    budget -= std::min(budget, writer.flush(*stream_, budget));
    accepting = writer.empty() && budget > 0;
  }
  if (stream_->writeError()) {
    // Only the input tells whether the peer closed or died.
    link_.open = false;
    writer.discard();
  } else if (writer.copiedBytes() > kMostUnreadAnswers) {
    fail(describe<ProtocolError>("the peer keeps asking, and does not read the answers"));
  }
}

void Protocol::settle() {
  if (error_) return settleAfterError();
  if (stream_) outbox_.settle(*stream_);
  inbox_.settle();
  if (peerError_ && !outbox_.empty()) failWritesOnceReadsRest();
  if (peerError_) inbox_.cutOff(peerError_);
  const Error* error = inbox_.failure();
  if (!error) error = outbox_.mistake();
  if (!error && peerError_ && inbox_.starved()) error = &peerError_;
  if (error) fail(*error);
}

TP_RARE void Protocol::settleAfterError() {
  if (finished_ || !exposures_.idle() || !pulls_.idle() || !uploads_.idle() || !loans_.idle())
    return;
  finished_ = true;
  while (!awaitingReady_.empty()) finishWith(*awaitingReady_.pop(), error_);
  inbox_.failAll(error_);
  outbox_.failAll(error_);
  for (const auto& route : link_.routes) route->channel.reset();
}

// The first error sticks, so a reader that re-arms from its callbacks is served before it comes.
TP_RARE void Protocol::failWritesOnceReadsRest() {
  if (std::exchange(checkingReads_, true)) return;
  link_.surroundings.defer([this, finishedBefore = inbox_.finishedOps()] {
    checkingReads_ = false;
    if (error_ || !exposures_.idle()) return;
    if (inbox_.finishedOps() != finishedBefore) return link_.surroundings.requestFlush();
    if (!inbox_.busy()) callbacksFail_ |= outbox_.failAll(peerError_);
    // These wait for a read that can no longer succeed.
    if (callbacksFail_ && !inbox_.idle()) fail(peerError_);
  });
}

void Protocol::close() {
  if (error_) return;
  // What can leave now still does.
  flush(tuning::kInlineMessageBytes);
  if (stream_ && !error_) stream_->markClosed();
  stop(makeError<PipeClosedError>(), "");
}

TP_RARE void Protocol::fail(const Error& error) {
  if (!error_) stop(error, error.what());
}

void Protocol::stop(const Error& error, const std::string& reason) {
  if (error_) return;
  if (stream_) outbox_.settle(*stream_);
  error_ = callbacksFail_ ? peerError_ : error;
  link_.writer.copyBorrowed();
  link_.send(wire::Goodbye{reason});
  link_.open = false;
  inbox_.cutOff(error_);
  exposures_.abandonAll();
  pulls_.end(error_);
  uploads_.abandonAll();
  loans_.abandonAll();
  link_.surroundings.requestFlush();
}

channel::Channel* Protocol::channel(std::string_view kind) const {
  for (const auto& route : link_.routes) {
    if (route->kind == kind && !error_) return route->channel.get();
  }
  return nullptr;
}

void Protocol::report(PipeInfo& info) const {
  info.state = stream_ ? "established" : "connecting";
  if (error_ || peerError_) info.state = (error_ ? error_ : peerError_).what();
  info.routes.push_back(link_.inlined);
  for (const auto& route : link_.routes) {
    info.routes.push_back(route->report);
    if (route->channel) route->channel->report(info);
  }
  if (link_.lent.sent.buffers + link_.lent.received.buffers > 0) info.routes.push_back(link_.lent);
  info.counters["unwritten_bytes"] = link_.writer.pending();
  if (!stream_ && !error_) info.pending.emplace_back("the handshake is not over");
  outbox_.report(info);
  exposures_.report(info);
  inbox_.report(info);
  pulls_.report(info);
  if (!uploads_.idle()) info.pending.emplace_back("a read waits for its copy to the GPU");
  if (!loans_.idle()) info.pending.emplace_back("a read maps or copies lent memory");
}

}  // namespace tensorpipe::core
