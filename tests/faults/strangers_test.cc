// Whatever else reaches a listening socket is dropped cheaply, and the next real client gets in.
#include <deque>
#include <random>

#include <tests/faults/local.h>
#include <tests/faults/raw_socket.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

// It listens on TCP, on shared memory and for lanes.
struct Server {
  explicit Server(const Limits& limits = {})
      : context(contextFor("shm_mpt", ContextOptions().limits(limits))),
        listener(context->listen({"uv://127.0.0.1", "shm://"})),
        addresses(sockets.addresses()),
        client(contextFor("shm_mpt")) {
    admitRealClient();
  }

  void admitRealClient() const {
    expectNobodyWaits(*listener);
    const auto pipe = client->connect(listener->url());
    expectToCarry(*pipe, *acceptOne(*listener), kLarge);
  }

  const NewListeners sockets;
  std::shared_ptr<Context> context;
  std::shared_ptr<Listener> listener;
  std::vector<os::SocketAddress> addresses;
  std::shared_ptr<Context> client;
};

std::string noise(unsigned seed, size_t length) {
  std::mt19937 random(seed);
  std::string bytes(length, '\0');
  for (char& byte : bytes) byte = static_cast<char>(random());
  return bytes;
}

// The handshake's time limit is far off, so it is the bytes that get these dropped.
CHILD_TEST(Strangers, NonsenseIsDroppedAtOnce) {
  const Server server({.handshakeTime = 1h});
  const size_t resident = residentBytes();
  EXPECT_EQ(server.addresses.size(), 5);
  for (const os::SocketAddress& address : server.addresses) {
    for (const std::string& bytes :
         {std::string("GET /healthz HTTP/1.1\r\nHost: node\r\n\r\n"), std::string(64, '\xff'),
          std::string(64, '\0'), noise(1, 64), noise(2, 100 * kKiB)}) {
      const RawSocket stranger = RawSocket::dial(address);
      stranger.send(bytes);
      stranger.receiveAll();
    }
    RawSocket::dial(address);
  }
  EXPECT_TRUE(kSanitized || residentBytes() < resident + 8 * kMiB);
  server.admitRealClient();
}

CHILD_TEST(Strangers, SilenceIsDroppedAfterTheHandshakeTime) {
  const Server server({.handshakeTime = 500ms});
  std::vector<RawSocket> strangers;
  for (const auto& address : server.addresses) strangers.push_back(RawSocket::dial(address));
  for (const RawSocket& stranger : strangers) stranger.receiveAll();
  server.admitRealClient();
}

CHILD_TEST(Strangers, ACrowdOfSilentOnesCannotKeepARealClientOut) {
  constexpr size_t kPending = 16;
  const Server server({.handshakeTime = 1h, .pendingHandshakes = kPending});
  for (const os::SocketAddress& address : {server.addresses.front(), server.addresses.back()}) {
    const size_t descriptors = openDescriptors().size();
    std::deque<RawSocket> strangers;
    for (size_t i = 0; i < 3 * kPending; i++) strangers.push_back(RawSocket::dial(address));
    strangers.front().receiveAll();
    server.admitRealClient();
    waitUntil("only the allowed number is pending", [&] {
      return openDescriptors().size() <= descriptors + strangers.size() + kPending;
    });
  }
}

CHILD_TEST(Strangers, AServerThatIsNotTensorPipeFailsThePipe) {
  const RawSocket server = RawSocket::listen();
  const auto context = contextFor("uv_basic");
  const auto pipe = context->connect(server.url());
  const RawSocket accepted = server.accept();
  accepted.send("HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n");
  EXPECT_ERROR(endOf(*pipe), ProtocolError, "TensorPipe");
}

CHILD_TEST(Strangers, AServerThatSaysNothingFailsThePipeInTime) {
  const RawSocket server = RawSocket::listen();
  const auto context = contextFor("uv_basic", ContextOptions().limits({.handshakeTime = 50ms}));
  const Completion written;
  const auto pipe = context->connect(server.url());
  pipe->write({}, written);
  EXPECT_ERROR(written, PeerLostError, "handshake");
  EXPECT_ERROR(pipe->send({}, 1s), PeerLostError, "127.0.0.1:");
}

}  // namespace
}  // namespace tensorpipe::test
