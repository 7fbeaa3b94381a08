#pragma once

#include <string>

#include <tensorpipe/transport/connection.h>
#include <tests/sim/choices.h>

namespace tensorpipe::test {

// One direction of a link, like a TCP connection's: bytes wait at the sender, where they die with
// it, and then at the receiver.
struct Wire {
  size_t capacity = 0;
  std::string unsent;
  std::string arrived;
  bool senderGone = false;
  bool receiverGone = false;

  bool canCarry() const { return !unsent.empty() && arrived.size() < capacity && !receiverGone; }
  void carry(Choices& choices);
};

// One end of a link. It splits reads and writes anywhere.
class FakeStream final : public wire::Stream {
 public:
  FakeStream(Choices& choices, Wire& out, Wire& in)
      : choices_(choices), out_(out), in_(in), readAhead_(1 + choices.size(13)) {}

  size_t write(Pieces pieces) override;
  size_t read(Pieces pieces, bool bulk) override;
  size_t undelivered() override { return out_.unsent.size(); }
  size_t readAhead() const override { return readAhead_; }
  bool copiesToPages() const override { return readAhead_ % 2 == 0; }

  // Whether a connection that is armed for this would wake its user.
  bool wakes(transport::Connection::Interest interest);
  void hangUp();

 private:
  size_t someOf(size_t most) { return choices_.oneIn(2) ? choices_.below(most + 1) : most; }
  void noticeBrokenOutput();

  Choices& choices_;
  Wire& out_;
  Wire& in_;
  const size_t readAhead_;
};

}  // namespace tensorpipe::test
