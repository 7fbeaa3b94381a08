#include <tensorpipe/core/outbox.h>

namespace tensorpipe::core {

void Outbox::setTerms(const wire::Terms& peer) {
  peer_ = peer;
  peer_.routes = {};
}

Error Outbox::checkTerms(const Op& op) const {
  const size_t headLength = wire::Header::at(op.frame.data()).headLength();
  const auto excess = [](size_t count, const char* what, const char* limit, size_t most) {
    return describe<LogicError>("the message has ", count, " ", what,
                                ", and the peer's Limits::", limit, " is ", most);
  };
  if (op.layout.count > peer_.tensorsPerMessage) {
    return excess(op.layout.count, "payloads and tensors", "tensorsPerMessage",
                  peer_.tensorsPerMessage);
  }
  if (headLength > peer_.metadataBytes) {
    return excess(headLength, "bytes of metadata", "metadataBytes", peer_.metadataBytes);
  }
  if (op.layout.bytes > peer_.messageBytes) {
    return excess(op.layout.bytes, "bytes", "messageBytes", peer_.messageBytes);
  }
  return {};
}

bool Outbox::feedOne() {
  if (TP_LIKELY(queued_.empty()) || queued_.front()->error) return false;
  Op& op = *queued_.front();
  if (Error error = checkTerms(op)) {
    op.error = std::move(error);
    if (op.classic) return false;
    link_.surroundings.finish(*queued_.pop());
    return true;
  }
  if (!hasCredit()) return false;
  noteStart(op);
  link_.writer.stagger(op.layout.inlineBytes);
  for (const iovec& piece : op.body) link_.writer.borrow(piece);
  noteSent(*queued_.pop());
  return true;
}

bool Outbox::sendAtOnce(Op& op, wire::Stream& stream) {
  if (TP_UNLIKELY(op.error || !queued_.empty() || !link_.writer.empty() || !hasCredit()))
    return false;
  const size_t length = wire::Header::at(op.frame.data()).frameLength();
  if (TP_UNLIKELY(op.frame.size() > tuning::kBytesPerTurn ||
                  link_.writer.staggers(op.layout.inlineBytes) || checkTerms(op)))
    return false;
  noteStart(op);
  // Of a long frame only the head leaves now, for the reader to work on until the body follows.
  const Pieces body = op.body;
  link_.writer.writeThrough(stream, body, length, length > tuning::kBytesPerTurn ? 1 : body.size());
  noteSent(op);
  return true;
}

void Outbox::noteStart(Op& op) const {
  op.sequence = finished_ + sent_.size();
  op.noteStart(op.layout);
}

void Outbox::noteSent(Op& op) {
  unread_ += wire::Header::at(op.frame.data()).frameLength();
  op.end = link_.writer.queued();
  countFrame(link_, &PipeInfo::Route::sent, op.layout, op.items.size());
  heldMessages_ += op.items.empty() ? 0 : 1;
  sent_.push(&op);
}

Error Outbox::onCredit(const wire::Credit& credit) {
  if (credit.bytes > unread_)
    return describe<ProtocolError>("the peer gave more credit than it had");
  unread_ -= credit.bytes;
  link_.surroundings.requestFlush();
  return {};
}

void Outbox::settle(wire::Stream& stream) {
  const uint64_t written = link_.writer.written();
  uint64_t reached = 0;
  awaitsDelivery_ = false;
  while (!sent_.empty()) {
    Op& op = *sent_.front();
    if (TP_UNLIKELY(op.heldLeft > 0 || op.jobs > 0 || op.end > written)) return;
    if (reached == 0) reached = written - std::min<uint64_t>(stream.undelivered(), written);
    awaitsDelivery_ = op.end > reached;
    if (TP_UNLIKELY(awaitsDelivery_)) return;
    heldMessages_ -= op.items.empty() ? 0 : 1;
    finished_++;
    delivered_++;
    link_.surroundings.finish(*sent_.pop());
  }
}

bool Outbox::failAll(const Error& error) {
  bool classic = false;
  finished_ += sent_.size();
  heldMessages_ = 0;
  awaitsDelivery_ = false;
  while (!empty()) {
    Op& op = sent_.empty() ? *queued_.pop() : *sent_.pop();
    classic |= op.classic;
    op.error = error;
    link_.surroundings.finish(op);
  }
  return classic;
}

void Outbox::report(PipeInfo& info) const {
  info.messagesSent = delivered_;
  info.counters["unacknowledged_bytes"] = unread_;
  if (!sent_.empty()) {
    const Op& op = *sent_.front();
    const char* reason = "the connection to take the bytes";
    if (op.heldLeft > 0) {
      const bool requested = std::ranges::any_of(op.items, &Item::claimed);
      reason = requested ? "the peer to take the tensors" : "the peer to call read";
    }
    info.pending.push_back(
        concat(sent_.size(), " write(s) under way; the first waits for ", reason));
  }
  if (!queued_.empty()) {
    const char* reason =
        hasCredit() ? "room on the connection" : "the peer to read earlier messages";
    if (peer_.unreadBytes == 0) reason = "the handshake";
    info.pending.push_back(concat(queued_.size(), " write(s) queued, waiting for ", reason));
  }
}

}  // namespace tensorpipe::core
