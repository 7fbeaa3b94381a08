// Peers that know the wire, or another one.
#include <tensorpipe/core/proof.h>
#include <tensorpipe/wire/preamble.h>
#include <tests/faults/local.h>
#include <tests/faults/raw_socket.h>
#include <tests/sim/framed.h>

namespace tensorpipe::test {
namespace {

using namespace std::string_literals;

// What the original TensorPipe begins with: a length, and then a libnop variant.
const std::string kUpstreamGreeting = "\x0b\0\0\0\0\0\0\0\xb8\0\xb9\x01\xbd\x05hello"s;

// The error of a pipe to a server that answers with these bytes, and hangs up.
Error errorFromServer(const std::string& answer, const Limits& limits = {}) {
  const RawSocket server = RawSocket::listen();
  const auto context = contextFor("uv_basic", ContextOptions().limits(limits));
  const auto pipe = context->connect(server.url());
  {
    const RawSocket accepted = server.accept();
    accepted.receive();
    accepted.send(answer);
  }
  return endOf(*pipe);
}

CHILD_TEST(Handshake, AnotherVersionOfTheWireIsNamed) {
  EXPECT_ERROR(errorFromServer(wire::preamble(999)), ProtocolError, "version 999");

  // A listener answers, so that the other version can say the same.
  const NewListeners sockets;
  const auto context = contextFor("uv_basic");
  const auto listener = context->listen({"uv://127.0.0.1"});
  const RawSocket client = RawSocket::dial(sockets.addresses().at(0));
  client.send(wire::preamble(999));
  EXPECT_EQ(client.receiveAll(), wire::preamble());
  expectNobodyWaits(*listener);
}

CHILD_TEST(Handshake, UpstreamOnTheOtherEndIsNamed) {
  EXPECT_ERROR(errorFromServer(kUpstreamGreeting), ProtocolError, "upstream");
  // Its listener hangs up on a request that it does not know.
  EXPECT_ERROR(errorFromServer(""), PeerLostError, "upstream");
}

CHILD_TEST(Handshake, AFramePastTheLimitIsRefusedByItsHeader) {
  const std::string greeting = wire::preamble() + bytesOf({wire::Kind::kWelcome, 2000, 0});
  EXPECT_ERROR(errorFromServer(greeting, {.handshakeBytes = 1999}), ProtocolError,
               "handshakeBytes");
}

// A server that skips the checks which an honest writer makes.
CHILD_TEST(Handshake, APeerThatIgnoresTheLimitsFailsItsPipe) {
  const Limits limits{.metadataBytes = 100, .tensorsPerMessage = 3, .messageBytes = 1000};
  const auto errorAfter = [&](const std::string& frames) {
    return errorFromServer(wire::preamble() + framed(wire::Welcome{}) + frames, limits);
  };
  const std::string countless =
      wire::encode(uint8_t{0}) + wire::encode(0U) + wire::encode(uint64_t{1} << 60);
  EXPECT_ERROR(errorAfter(bytesOf({wire::Kind::kMessage, 101, 0})), ProtocolError, "metadataBytes");
  EXPECT_ERROR(errorAfter(bytesOf({wire::Kind::kMessage, 4, kGiB})), ProtocolError, "unreadBytes");
  EXPECT_ERROR(errorAfter(framed(wire::Kind::kMessage, countless, 0)), ProtocolError,
               "tensorsPerMessage");
  EXPECT_ERROR(errorAfter(messageOfOneTensor(1, 1001, "", 0)), ProtocolError, "messageBytes");
}

// A client that speaks the handshake by hand.
class Caller {
 public:
  Caller(const os::SocketAddress& address, const std::string& key, const std::string& ticket)
      : socket_(RawSocket::dial(address)),
        challenge_{key, std::string(key.empty() ? 0 : core::kNonceBytes, 'n'), "", ticket} {
    socket_.send(wire::preamble() + framed(wire::Hello{challenge_.diallerNonce, ticket}));
    take(wire::kPreambleBytes);
  }

  void prove() {
    challenge_.listenerNonce = hear<wire::Hello>().nonce;
    wire::Proof proof;
    REQUIRE_OK(challenge_.prove(channel::Endpoint::kConnect, proof.mac));
    socket_.send(framed(proof));
  }

  template <class Frame>
  Frame hear() {
    const auto header = wire::Header::at(take(sizeof(wire::Header)).data());
    Frame frame;
    if (header.kind() != Frame::kKind || !wire::decode(take(header.headLength()), frame)) {
      giveUp("the listener sent frame " + std::to_string(static_cast<int>(header.kind())));
    }
    return frame;
  }

 private:
  std::string take(size_t count) {
    while (heard_.size() < count) {
      const std::string more = socket_.receive();
      if (more.empty()) giveUp("the listener hung up");
      heard_ += more;
    }
    return std::exchange(heard_, heard_.substr(count)).substr(0, count);
  }

  RawSocket socket_;
  core::Challenge challenge_;
  std::string heard_;
};

// Tickets travel in the clear, so one alone must open nothing.
CHILD_TEST(Handshake, AFurtherConnectionNeedsTheKeyAsWellAsItsTicket) {
  const NewListeners sockets;
  const auto context = contextFor("uv_basic", ContextOptions().key("secret"));
  context->registerTransport(1, "better", transport::uv::create());
  const auto listener = context->listen({"uv://127.0.0.1", "better://127.0.0.1"});
  const auto addresses = sockets.addresses();

  Caller first(addresses.at(0), "secret", "");
  first.prove();
  first.hear<wire::Proof>();
  const std::string ticket = first.hear<wire::Welcome>().ticket;

  EXPECT_TRUE(Caller(addresses.at(1), "", ticket).hear<wire::Refusal>().aboutKey);
  Caller guesser(addresses.at(1), "guess", ticket);
  guesser.prove();
  EXPECT_TRUE(guesser.hear<wire::Refusal>().aboutKey);
  Caller(addresses.at(1), "secret", "a made-up ticket").hear<wire::Refusal>();

  Caller second(addresses.at(1), "secret", ticket);
  second.prove();
  second.hear<wire::Proof>();
  second.hear<wire::Welcome>();
  expectNobodyWaits(*listener);
}

}  // namespace
}  // namespace tensorpipe::test
