// How a Protocol takes frames from its stream.
#include <tensorpipe/core/protocol.h>

namespace tensorpipe::core {

namespace {

// The longest head of a frame other than a message: a locator may grow with the number of buffers.
size_t longestControlHead(const Limits& limits) {
  return tuning::kMiB + 64 * std::min(limits.tensorsPerMessage, wire::Header::kLongestHead);
}

}  // namespace

// Serves a new read from what was read ahead, and a short body from the stream if a poll will see
// to whatever is read along with it.
Error Protocol::receiveForNewRead(bool polled) {
  wire::FrameReader& reader = *reader_;
  for (bool stalled = false; !stalled && !peerError_;) {
    if (reader.bodyLeft() == 0) {
      if (TP_LIKELY(!reader.hasBuffered()) || !inbox_.wantsMessage()) break;
      reader.useStream(false);
      if (Error error = receiveFrame(/*maySpill=*/false, stalled)) return error;
    } else {
      if (TP_UNLIKELY(bodyIsData_ || !inbox_.wantsBody())) break;
      reader.useStream(polled && reader.bodyLeft() <= tuning::kLongestReadAhead);
      stalled = inbox_.readBody(reader.bodyLeft()) == 0;
    }
  }
  return {};
}

TP_HOT void Protocol::receive(size_t budget) {
  wire::FrameReader& reader = *reader_;
  reader.useStream(true);
  if (error_ || peerError_) return void(reader.discard());

  // An unread message stays in the stream, which saves a copy, unless something that this side
  // waits for may be behind it.
  bool maySpill = TP_UNLIKELY(draining_ || !link_.open || !link_.writer.empty() ||
                              outbox_.awaitsPeer() || !pulls_.idle());
  const uint64_t finishedBefore = inbox_.finishedOps();
  const uint64_t receivedBefore = reader.received();
  for (bool stalled = false; !stalled && !peerError_; steps_ += stalled ? 0 : 1) {
    const size_t moved = reader.received() - receivedBefore;
    const size_t most = budget - std::min(moved, budget / 2);
    // A reader that has just been served is about to come back.
    const bool served = inbox_.finishedOps() != finishedBefore;
    if (served) maySpill = false;
    if (served || moved >= budget) reader.useStream(false);

    Error error;
    if (reader.bodyLeft() == 0) {
      if (served && !reader.hasBuffered()) break;
      error = receiveFrame(maySpill, stalled);
    } else if (TP_UNLIKELY(bodyIsData_)) {
      stalled = link_.bulk.readBody(reader, most) == 0;
    } else {
      stalled = !(maySpill || inbox_.wantsBody()) || inbox_.readBody(most) == 0;
      if (!stalled) error = inbox_.serve();
    }
    if (error) return fail(error);
  }
  if (TP_UNLIKELY(reader.ended())) {
    const Error& cause = stream_->readError();
    endInput(cause.isOfType<EOFError>() && !stream_->closedInOrder()
                 ? describe<PeerLostError>("eof: the peer went away without closing the pipe")
                 : cause);
  }
  if (inbox_.failure()) link_.surroundings.requestFlush();
}

Error Protocol::receiveFrame(bool maySpill, bool& stalled) {
  stalled = true;
  wire::Header header;
  if (!reader_->peekHeader(header)) return {};
  const bool isMessage = header.kind() == wire::Kind::kMessage;
  bodyIsData_ = header.kind() == wire::Kind::kData;
  if (TP_LIKELY(isMessage)) {
    if (TP_UNLIKELY(!inbox_.wantsMessage()) && !maySpill) return {};
    if (Error error = inbox_.admit(header)) return error;
  } else if (header.headLength() > longestControlHead(link_.limits) ||
             (header.bodyLength() > 0 && !bodyIsData_)) {
    return describe<ProtocolError>("the peer sent a frame of impossible length");
  }
  std::string_view head;
  if (TP_UNLIKELY(!reader_->peekHead(header, head))) return {};
  reader_->enterBody(header);
  stalled = false;
  return TP_LIKELY(isMessage) ? inbox_.onMessage(header, head) : dispatch(header, head);
}

template <class Frame, class Handle>
Error Protocol::handle(std::string_view head, Handle handler) {
  Frame frame;
  if (!wire::decode(head, frame)) return describe<ProtocolError>("the peer sent a malformed frame");
  if constexpr (std::is_void_v<decltype(handler(frame))>) {
    return handler(frame), Error();
  } else {
    return handler(frame);
  }
}

TP_OUT_OF_LINE Error Protocol::dispatch(wire::Header header, std::string_view head) {
  using namespace wire;
  switch (header.kind()) {
    case Kind::kData:
      return handle<Data>(
          head, [&](auto& data) { return link_.bulk.onFrame(data, header.bodyLength()); });
    case Kind::kCredit:
      return handle<Credit>(head, [&](auto& credit) { return outbox_.onCredit(credit); });
    case Kind::kRequest:
      return handle<Request>(head, [&](auto& request) {
        return exposures_.onRequest(request, outbox_.sent(request.message));
      });
    case Kind::kOffer:
      return handle<Offer>(head, [&](auto& offer) { return pulls_.onOffer(offer); });
    case Kind::kTaken:
      return handle<Taken>(head, [&](auto& taken) { return exposures_.onTaken(taken); });
    case Kind::kConfirm:
      return handle<Confirm>(head, [&](auto& confirm) { return pulls_.onConfirm(confirm); });
    case Kind::kDecline:
      return handle<Decline>(head, [&](auto& decline) { pulls_.onDecline(decline); });
    case Kind::kCancel:
      return handle<Cancel>(head, [&](auto& cancel) { exposures_.onCancel(cancel); });
    case Kind::kNote:
      return handle<Note>(head, [&](auto& note) {
        Route* route = link_.routeAt(note.route);
        return route ? route->channel->onNote(note.bytes)
                     : describe<ProtocolError>("the peer wrote to a channel that is not open");
      });
    case Kind::kGoodbye:
      return handle<Goodbye>(head, [&](auto& goodbye) {
        endInput(goodbye.reason.empty() ? makeError<EOFError>()
                                        : describe<PeerLostError>("the peer gave up on the pipe: ",
                                                                  printable(goodbye.reason)));
      });
    default:
      return describe<ProtocolError>("the peer sent a frame of the handshake after it");
  }
}

TP_RARE void Protocol::endInput(const Error& error) {
  if (peerError_) return;
  peerError_ = error;
  steps_++;
  link_.open = false;
  link_.writer.discard();
  exposures_.abandonAll();
  pulls_.end(error);
  link_.surroundings.requestFlush();
}

}  // namespace tensorpipe::core
