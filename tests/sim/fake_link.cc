#include <tests/sim/fake_link.h>

namespace tensorpipe::test {

void Wire::carry(Choices& choices) {
  const size_t most = std::min(unsent.size(), capacity - arrived.size());
  const size_t count = choices.oneIn(2) ? 1 + choices.below(most) : most;
  arrived.append(unsent, 0, count);
  unsent.erase(0, count);
}

size_t FakeStream::write(Pieces pieces) {
  noticeBrokenOutput();
  if (writeError_ || out_.unsent.size() >= out_.capacity) return 0;
  return Cursor(pieces).walk(
      someOf(std::min(totalLength(pieces), out_.capacity - out_.unsent.size())),
      [&](const char* data, size_t length) { out_.unsent.append(data, length); });
}

size_t FakeStream::read(Pieces pieces, bool /*bulk*/) {
  if (in_.arrived.empty() && in_.senderGone) readError_ = makeError<EOFError>();
  const size_t count = Cursor(pieces).fill(in_.arrived.data(), someOf(in_.arrived.size()));
  in_.arrived.erase(0, count);
  return count;
}

void FakeStream::noticeBrokenOutput() {
  if (out_.receiverGone && !writeError_) writeError_ = makeError<EOFError>();
}

bool FakeStream::wakes(transport::Connection::Interest interest) {
  if (interest.room || interest.delivery) noticeBrokenOutput();
  return (interest.input && (!in_.arrived.empty() || in_.senderGone)) ||
         (interest.room && (writeError_ || out_.unsent.size() < out_.capacity)) ||
         (interest.delivery && (writeError_ || out_.unsent.empty()));
}

void FakeStream::hangUp() {
  out_.unsent.clear();
  out_.senderGone = in_.receiverGone = true;
}

}  // namespace tensorpipe::test
