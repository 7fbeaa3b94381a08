#include <tensorpipe/core/inbox.h>

#include <tensorpipe/core/lending.h>
#include <tensorpipe/core/prepare.h>

namespace tensorpipe::core {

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
  if (wantsMessage()) {
    if (Error error = open(header, head)) return error;
    return serve();
  }
  spill_.push(&header, sizeof header);
  spill_.push(head.data(), head.size());
  return {};
}

size_t Inbox::readBody(wire::FrameReader& reader, size_t most) {
  if (!wantsBody()) return reader.readBody(spill_, most);
  const size_t count = reader.readBody(cursor_, most, /*bulk=*/false);
  bodyLeft_ -= count;
  if (bodyLeft_ == 0) endBody();
  return count;
}

Error Inbox::open(wire::Header header, std::string_view head) {
  Op& first = *waiting_.front();
  decodedInPlace_ = first.kind == Op::Kind::kDescribe;
  Descriptor& descriptor = decodedInPlace_ ? first.descriptor : descriptor_;
  if (Error error = wire::decodeDescriptor(head, link_.limits, descriptor, layout_)) return error;
  if (layout_.inlineBytes != header.bodyLength()) {
    return describe<ProtocolError>("the peer sent a message whose lengths do not add up");
  }
  hasMessage_ = true;
  frameLength_ = header.frameLength();
  bodyLeft_ = header.bodyLength();
  return {};
}

Error Inbox::serve() {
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
    if (!decodedInPlace_) op.descriptor = std::move(descriptor_);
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
  if (op.kind == Op::Kind::kRecvInto) return checkFit(op);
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
  if (op.payloads != layout_.payloads || op.items.size() != layout_.count) {
    return describe<LogicError>("the ", knowsLengths ? "target" : "allocation", " has ",
                                op.payloads, " payloads and ", op.items.size() - op.payloads,
                                " tensors, but the message has ", layout_.payloads, " and ",
                                layout_.count - layout_.payloads);
  }
  for (size_t index = 0; index < op.items.size(); index++) {
    const Item& item = op.items[index];
    const size_t length = layout_.buffers[index].length;
    if (knowsLengths && item.length != length) {
      return describe<LogicError>(nameOfBuffer(index, op.payloads), ": the target has ",
                                  item.length, " bytes, but the message has ", length);
    }
    if (item.isView && !layout_.buffers[index].lent) {
      return describe<LogicError>(nameOfBuffer(index, op.payloads),
                                  ": it was not lent, and needs memory, not a view");
    }
    if (!item.data && length > 0) {
      return describe<LogicError>(nameOfBuffer(index, op.payloads), ": ",
                                  op.addressError
                                      ? op.addressError.what()
                                      : concat("a null pointer for ", length, " bytes"));
    }
    // An allocation gives no lengths, so its items hold the room that is known to be there.
    if (length <= item.length || !item.place.accelerator) continue;
    Accelerator::Region region;
    if (Error error = item.place.accelerator->locate(item.data, length, region)) {
      return describe<LogicError>(nameOfBuffer(index, op.payloads), ": ", error.what());
    }
  }
  return {};
}

// Swapping the strings keeps their memory in use.
void Inbox::fillResult(Op& op) {
  const bool owned = op.kind != Op::Kind::kRecvInto;
  Message& message = op.kind == Op::Kind::kRecv ? *static_cast<OwnedMessage*>(op.result)
                     : owned                    ? *static_cast<share::BorrowedMessage*>(op.result)
                                                : *static_cast<Message*>(op.result);
  const auto take = [](std::string& to, std::string& from) {
    if (!to.empty() || !from.empty()) to.swap(from);
  };
  take(message.metadata, descriptor_.metadata);
  for (size_t index = 0; index < message.payloads.size(); index++) {
    take(message.payloads[index].metadata, descriptor_.payloads[index].metadata);
  }
  for (size_t index = 0; index < message.tensors.size(); index++) {
    take(message.tensors[index].metadata, descriptor_.tensors[index].metadata);
  }
  // Host memory that has just been allocated has nothing to be refused for.
  if (owned) op.error = prepareRecvInto(op, message);
}

void Inbox::beginRead(Op& op) {
  op.sequence = nextSequence_++;
  op.noteStart(layout_);
  for (size_t index = 0; index < op.items.size(); index++) {
    const wire::Source& source = layout_.buffers[index];
    if (source.held || source.lent || source.length == 0) continue;
    const Item& item = op.items[index];
    appendPiece(op.body,
                item.place.accelerator
                    ? uploads_.stage(op, item, source.length, layout_.inlineBytes)
                    : item.data,
                source.length);
  }
  const size_t held =
      layout_.bytes > layout_.inlineBytes + layout_.lentBytes ? pulls_.begin(op, layout_) : 0;
  if (layout_.lentBytes > 0) loans_.begin(op, layout_);
  countFrame(link_, &PipeInfo::Route::received, layout_, held);
  cursor_ = Cursor(op.body);
  filling_ = &op;
  op.jobs++;
  reading_.push(&op);
}

void Inbox::endBody() {
  std::exchange(filling_, nullptr)->jobs--;
  hasMessage_ = false;
  uploads_.start();
  consumed_ += frameLength_;
  if (consumed_ >= link_.limits.unreadBytes / 4) {
    link_.send(wire::Credit{consumed_});
    uncredited_ -= std::exchange(consumed_, 0);
  }
  settle();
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

TP_OUT_OF_LINE void Inbox::cutOff(const Error& error) {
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
  const size_t kept =
      descriptor_.metadata.capacity() + layout_.buffers.capacity() * sizeof(Descriptor::Tensor);
  if (hasMessage_ || kept <= tuning::kKeptBufferBytes) return;
  std::exchange(descriptor_, {});
  layout_ = {};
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
