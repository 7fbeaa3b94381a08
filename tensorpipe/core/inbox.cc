#include <tensorpipe/core/inbox.h>

#include <tensorpipe/core/lending.h>
#include <tensorpipe/core/prepare.h>

namespace tensorpipe::core {

namespace {

// Whether a reader's buffer that does not plainly fit can take `source` all the same.
TP_OUT_OF_LINE Error examine(const Op& op, const Item& item, const wire::Source& source) {
  const auto mistake = [&](const auto&... words) {
    return describe<LogicError>(nameOfBuffer(&item - op.items.data(), op.payloads), ": ", words...);
  };
  const size_t length = source.length;
  if (op.kind == Op::Kind::kRecvInto && item.length != length) {
    return mistake("the target has ", item.length, " bytes, but the message has ", length);
  }
  if (item.isView && !source.lent) return mistake("it was not lent, and needs memory, not a view");
  if (!item.data && length > 0) {
    return op.addressError ? mistake(op.addressError.what())
                           : mistake("a null pointer for ", length, " bytes");
  }
  // An allocation gives no lengths, so its items hold the room that is known to be there.
  if (length <= item.length || !item.place.accelerator) return {};
  Accelerator::Region region;
  const Error error = item.place.accelerator->locate(item.data, length, region);
  return error ? mistake(error.what()) : Error();
}

}  // namespace

Error Inbox::admit(wire::Header header) const {
  if (header.headLength() > link_.limits.metadataBytes) {
    return describe<ProtocolError>("the peer sent ", header.headLength(),
                                   " bytes of metadata, and "
                                   "Limits::metadataBytes is ",
                                   link_.limits.metadataBytes);
  }
  if (header.bodyLength() > tuning::kInlineMessageBytes ||
      uncredited_ >= link_.limits.unreadBytes) {
    return describe<ProtocolError>("the peer sent more than Limits::unreadBytes allows");
  }
  return {};
}

Error Inbox::onMessage(wire::Header header, std::string_view head) {
  uncredited_ += header.frameLength();
  if (TP_LIKELY(wantsMessage())) {
    if (Error error = open(header, head)) return error;
    offerMessage();
    return serve();
  }
  spill_.push(&header, sizeof header);
  spill_.push(head.data(), head.size());
  return {};
}

size_t Inbox::readBody(size_t most) {
  if (TP_UNLIKELY(!wantsBody())) return reader_->readBody(spill_, most);
  const size_t count = reader_->readBody(cursor_, most, /*bulk=*/false);
  bodyLeft_ -= count;
  if (TP_LIKELY(bodyLeft_ == 0)) endBody();
  return count;
}

Error Inbox::open(wire::Header header, std::string_view head) {
  Op& first = *waiting_.front();
  decodedInPlace_ = first.kind == Op::Kind::kDescribe;
  Descriptor& descriptor = decodedInPlace_ ? first.descriptor : descriptor_;
  if (Error error = decoder_.decode(head, descriptor)) return error;
  if (layout().inlineBytes != header.bodyLength()) {
    return describe<ProtocolError>("the peer sent a message whose lengths do not add up");
  }
  hasMessage_ = true;
  frameLength_ = header.frameLength();
  bodyLeft_ = header.bodyLength();
  return {};
}

Error Inbox::serve() {
  const bool canOffer = hasMessage_ && !described_ && !filling_ && !waiting_.empty();
  const bool hasWork =
      hasSpill() || TP_UNLIKELY(canOffer) || TP_UNLIKELY(filling_ && bodyLeft_ == 0);
  return hasWork ? serveAll() : Error();
}

TP_HOT Error Inbox::serveAll() {
  while (true) {
    if (filling_) {
      if (bodyLeft_ > 0 && spill_.empty()) return {};
      const size_t count = cursor_.fill(spill_.data(), std::min(bodyLeft_, spill_.size()));
      spill_.pop(count);
      bodyLeft_ -= count;
      if (bodyLeft_ == 0) endBody();
    } else if (waiting_.empty() || described_) {
      return {};
    } else if (hasMessage_) {
      offerMessage();
    } else if (spill_.empty()) {
      return {};
    } else {
      const auto header = wire::Header::at(spill_.data());
      const std::string_view head(spill_.data() + sizeof header, header.headLength());
      spill_.pop(sizeof header + head.size());
      if (Error error = open(header, head)) return error;
    }
  }
}

// Gives the first unread message to the first waiting operation.
void Inbox::offerMessage() {
  Op& op = *waiting_.pop();
  if (op.kind == Op::Kind::kDescribe) {
    if (TP_UNLIKELY(!decodedInPlace_)) op.descriptor = std::move(descriptor_);
    decoder_.forgetDescriptor();
    described_ = true;
    return finish(op);
  }
  if (op.kind == Op::Kind::kPeek) {
    copyDescriptor(op);
    return finish(op);
  }
  if (Error error = makeRoom(op)) {
    op.error = std::move(error);
    return finish(op);
  }
  fillResult(op);
  beginRead(op);
}

TP_OUT_OF_LINE void Inbox::copyDescriptor(Op& peek) const {
  *static_cast<Descriptor*>(peek.result) = descriptor_;
}

Error Inbox::makeRoom(Op& op) {
  if (TP_LIKELY(op.kind == Op::Kind::kRecvInto)) return checkFit(op);
  if (op.kind == Op::Kind::kRecv)
    return static_cast<OwnedMessage*>(op.result)->allocate(descriptor_);
  return static_cast<share::BorrowedMessage*>(op.result)->allocate(descriptor_);
}

Error Inbox::addRead(Op& op) {
  Error mistake = op.error ? op.error
                  : described_
                      ? checkFit(op)
                      : describe<LogicError>(
                            "read was called with no descriptor: each read must follow the "
                            "callback of a readDescriptor");
  if (mistake) {
    op.error = mistake;
    reading_.push(&op);
    return mistake;
  }
  described_ = false;
  beginRead(op);
  return {};
}

Error Inbox::checkFit(const Op& op) const {
  const bool knowsLengths = op.kind == Op::Kind::kRecvInto;
  if (op.payloads != layout().payloads || op.items.size() != layout().count) {
    return describe<LogicError>("the ", knowsLengths ? "target" : "allocation", " has ",
                                op.payloads, " payloads and ", op.items.size() - op.payloads,
                                " tensors, but the message has ", layout().payloads, " and ",
                                layout().count - layout().payloads);
  }
  const wire::Source* sources = layout().buffers.data();
  for (const Item& item : op.items) {
    const wire::Source& source = *sources++;
    const bool fits = knowsLengths ? source.length == item.length : source.length <= item.length;
    if (TP_LIKELY(fits && item.data && !item.isView)) continue;
    if (Error error = examine(op, item, source)) return error;
  }
  return {};
}

// Swapping the strings keeps their memory in use.
void Inbox::fillResult(Op& op) {
  const bool owned = op.kind != Op::Kind::kRecvInto;
  Message& message = op.kind == Op::Kind::kRecv ? *static_cast<OwnedMessage*>(op.result)
                     : owned                    ? *static_cast<share::BorrowedMessage*>(op.result)
                                                : *static_cast<Message*>(op.result);
  if (TP_UNLIKELY(!message.metadata.empty() || !descriptor_.metadata.empty())) {
    message.metadata.swap(descriptor_.metadata);
  }
  const auto take = [this](std::string& to, std::string& from) {
    if (TP_LIKELY(to.empty() && from.empty())) return;
    to.swap(from);
    decoder_.forgetDescriptor();
  };
  auto payload = descriptor_.payloads.begin();
  for (Message::Payload& each : message.payloads) take(each.metadata, payload++->metadata);
  auto tensor = descriptor_.tensors.begin();
  for (Message::Tensor& each : message.tensors) take(each.metadata, tensor++->metadata);
  // Host memory that has just been allocated has nothing to be refused for.
  if (TP_UNLIKELY(owned)) op.error = prepareRecvInto(op, message);
}

void Inbox::beginRead(Op& op) {
  op.sequence = nextSequence_++;
  op.noteStart(layout());
  TP_LIKELY(bodyIsAtHand(op)) ? readAtOnce(op) : readInSteps(op);
}

// Whether all of the message has been read ahead, and only host memory stands between it and done.
bool Inbox::bodyIsAtHand(const Op& op) const {
  return layout().bytes == bodyLeft_ && bodyLeft_ <= reader_->buffered() && !hasSpill() &&
         reading_.empty() && op.fences.empty() && !op.error;
}

void Inbox::readAtOnce(Op& op) {
  const char* bytes = reader_->takeBuffered(std::exchange(bodyLeft_, 0));
  const wire::Source* source = layout().buffers.data();
  for (const Item& item : op.items) {
    const size_t length = source++->length;
    if (TP_LIKELY(length > 0)) std::memcpy(item.data, bytes, length);
    bytes += length;
  }
  countFrame(link_, &PipeInfo::Route::received, layout(), 0);
  endFrame();
  received_++;
  finish(op);
}

void Inbox::readInSteps(Op& op) {
  const wire::Source* sources = layout().buffers.data();
  for (const Item& item : op.items) {
    const wire::Source& source = *sources++;
    if (TP_UNLIKELY(source.held || source.lent || source.length == 0)) continue;
    appendPiece(op.body,
                TP_UNLIKELY(item.place.accelerator)
                    ? uploads_.stage(op, item, source.length, layout().inlineBytes)
                    : item.data,
                source.length);
  }
  const size_t held = TP_UNLIKELY(layout().bytes > layout().inlineBytes + layout().lentBytes)
                          ? pulls_.begin(op, layout())
                          : 0;
  if (TP_UNLIKELY(layout().lentBytes > 0)) loans_.begin(op, layout());
  countFrame(link_, &PipeInfo::Route::received, layout(), held);
  cursor_ = Cursor(op.body);
  filling_ = &op;
  op.jobs++;
  reading_.push(&op);
}

void Inbox::endBody() {
  std::exchange(filling_, nullptr)->jobs--;
  uploads_.start();
  endFrame();
  settle();
}

void Inbox::endFrame() {
  hasMessage_ = false;
  consumed_ += frameLength_;
  if (TP_UNLIKELY(consumed_ >= link_.limits.unreadBytes / 4)) {
    link_.send(wire::Credit{consumed_});
    uncredited_ -= std::exchange(consumed_, 0);
  }
}

void Inbox::settle() {
  while (!reading_.empty() && reading_.front()->jobs == 0 && !reading_.front()->error) {
    received_++;
    finish(*reading_.pop());
  }
}

void Inbox::finish(Op& op) {
  finishedOps_++;
  link_.surroundings.finish(op);
}

TP_RARE void Inbox::cutOff(const Error& error) {
  if (!filling_) return;
  filling_->error = error;
  std::exchange(filling_, nullptr)->jobs--;
  hasMessage_ = false;
  uploads_.dropStaged();
}

void Inbox::failAll(const Error& error) {
  spill_ = {};
  while (!idle()) {
    Op& op = reading_.empty() ? *waiting_.pop() : *reading_.pop();
    op.error = error;
    op.descriptor = {};
    finish(op);
  }
}

TP_OUT_OF_LINE void Inbox::trim() {
  spill_.trim(tuning::kKeptBufferBytes);
  const size_t kept = descriptor_.metadata.capacity() + decoder_.footprint();
  if (hasMessage_ || kept <= tuning::kKeptBufferBytes) return;
  std::exchange(descriptor_, {});
  decoder_.reset();
}

void Inbox::report(PipeInfo& info) const {
  info.messagesReceived = received_;
  info.counters["unread_bytes"] = uncredited_ - consumed_;
  if (filling_)
    info.pending.push_back(concat("a read waits for the last ", bodyLeft_, " bytes of its frame"));
  if (!waiting_.empty()) {
    info.pending.push_back(concat(
        waiting_.size(), " read(s) waiting for ",
        described_ ? "read to be called for the last descriptor" : "the peer to write a message"));
  }
}

}  // namespace tensorpipe::core
