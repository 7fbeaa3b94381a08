#include <tensorpipe/core/dialogue.h>

#include <array>

#include <tensorpipe/wire/preamble.h>

namespace tensorpipe::core {

Dialogue::Dialogue(loop::Engine& engine, std::shared_ptr<transport::Connection> connection,
                   const Limits& limits, std::chrono::milliseconds time, bool dials,
                   OnError onError)
    : Poller(engine),
      connection_(std::move(connection)),
      longestHead_(limits.handshakeBytes),
      dials_(dials),
      onError_(std::move(onError)),
      reader_(*connection_, wire::FrameReader::Mode::kExact) {
  connection_->start(engine, limits);
  connection_->setUser(this);
  timer_.start(engine, time, [this, time] {
    fail(describe<TimeoutError>("the handshake took more than ", time.count(), " ms",
                                greeted_ ? "" : ", with no greeting from the peer",
                                " (Limits::handshakeTime)"));
  });
  if (dials) writer_.copy(wire::preamble().data(), wire::kPreambleBytes);
  activate();
}

Dialogue::~Dialogue() {
  release();
}

void Dialogue::conclude(std::function<void()> then) {
  onWritten_ = std::move(then);
  activate();
}

std::shared_ptr<transport::Connection> Dialogue::release() {
  if (connection_) connection_->setUser(nullptr);
  timer_.cancel();
  deactivate();
  return std::move(connection_);
}

bool Dialogue::poll() {
  const bool wrote = writer_.flush(*connection_, tuning::kBytesPerTurn) > 0;
  if (onWritten_) {
    if (writer_.empty()) return std::exchange(onWritten_, nullptr)(), true;
    if (connection_->writeError()) return fail(hangUp(connection_->writeError())), true;
    return wrote;
  }
  // What the peer said before it left tells more than a failed write.
  if (connection_->writeError()) writer_.discard();
  return (greeted_ ? readFrame() : readPreamble()) || wrote;
}

bool Dialogue::readPreamble() {
  std::array<char, wire::kPreambleBytes> bytes{};
  const iovec room{bytes.data(), bytes.size() - preamble_.size()};
  const size_t count = connection_->read({&room, 1}, /*bulk=*/false);
  if (count == 0) return connection_->readError() && (fail(hangUp(connection_->readError())), true);
  preamble_.append(bytes.data(), count);
  const Error error = wire::checkPreamble(preamble_);
  greeted_ = !error && preamble_.size() == wire::kPreambleBytes;
  // A peer of another version is answered too, so that it can say what is wrong.
  if (!dials_ && (greeted_ || wire::isOtherVersion(preamble_))) {
    writer_.copy(wire::preamble().data(), wire::kPreambleBytes);
    if (error) return conclude([this, error] { fail(error); }), true;
  }
  if (error) return fail(error), true;
  if (greeted_) readFrame();
  return true;
}

bool Dialogue::readFrame() {
  wire::Header header;
  std::string_view head;
  if (reader_.peekHeader(header)) {
    const bool refused = header.kind() == wire::Kind::kRefusal;
    if (header.headLength() > longestHead_) {
      return fail(describe<ProtocolError>("the peer's handshake has a frame of ",
                                          header.headLength(),
                                          " bytes, and Limits::handshakeBytes is ", longestHead_)),
             true;
    }
    if (header.bodyLength() > 0 || (!refused && (!onFrame_ || header.kind() != expected_))) {
      return fail(malformed()), true;
    }
    if (reader_.peekHead(header, head)) {
      reader_.enterBody(header);
      wire::Refusal refusal;
      if (!refused) {
        std::exchange(onFrame_, nullptr)(head);
      } else if (!wire::decode(head, refusal)) {
        fail(malformed());
      } else {
        const std::string reason = printable(refusal.reason);
        fail(refusal.aboutKey
                 ? makeError<AuthenticationError>(reason)
                 : describe<ProtocolError>("the peer refused the connection: ", reason));
      }
      return true;
    }
  }
  return reader_.ended() && (fail(hangUp(connection_->readError())), true);
}

loop::Poller::Armed Dialogue::arm() {
  const bool armed = connection_->arm({.input = !onWritten_, .room = !writer_.empty()});
  return armed ? Armed::kYes : Armed::kBusy;
}

void Dialogue::disarm() {
  if (connection_) connection_->disarm();
}

Error Dialogue::malformed() {
  return describe<ProtocolError>("the peer's handshake is malformed");
}

Error Dialogue::hangUp(const Error& cause) const {
  if (!cause.isOfType<EOFError>()) return cause;
  if (greeted_ || !dials_) return describe<PeerLostError>("the peer hung up during the handshake");
  return describe<PeerLostError>(
      "the peer hung up without a greeting: it has closed, is out of descriptors, or is another "
      "program, such as the original (upstream) TensorPipe, whose wire format is another");
}

void Dialogue::fail(const Error& error) {
  release();
  std::exchange(onError_, nullptr)(error);
}

}  // namespace tensorpipe::core
