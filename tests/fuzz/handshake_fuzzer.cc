// A real context listens or dials, and the fuzzer writes all that the other end says: the
// handshake, and the frames after it. Only a scripted transport is registered, so no address is
// ever dialled.
#include <fuzzer/FuzzedDataProvider.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>

#include <tensorpipe/os/socket.h>
#include <tensorpipe/tensorpipe.h>
#include <tensorpipe/transport/connection.h>
#include <tensorpipe/transport/listener.h>
#include <tensorpipe/wire/preamble.h>
#include <tests/sim/check.h>
#include <tests/sim/framed.h>

namespace tensorpipe::test {
namespace {

using namespace std::chrono_literals;

// What each connection reads. It is set while there is none.
std::string script;
std::atomic<int> connectionsMade = 0;
std::atomic<int> connectionsLeft = 0;

class ScriptedConnection final : public transport::Connection {
 public:
  ScriptedConnection() { connectionsLeft++, connectionsMade++; }
  ~ScriptedConnection() override { connectionsLeft--; }

  void start(loop::Engine& /*engine*/, const Limits& /*limits*/) override {}
  size_t write(Pieces pieces) override { return totalLength(pieces); }
  bool arm(Interest interest) override { return !interest.input && !interest.room; }

  size_t read(Pieces pieces, bool /*bulk*/) override {
    if (rest_.empty()) readError_ = makeError<EOFError>();
    const size_t count = Cursor(pieces).fill(rest_.data(), rest_.size());
    rest_.remove_prefix(count);
    return count;
  }

 private:
  std::string_view rest_ = script;
};

class ScriptedTransport final : public transport::Context {
 public:
  explicit ScriptedTransport(std::string kind) : kind_(std::move(kind)) {}

  const std::string& domainDescriptor() const override { return kind_; }

  std::shared_ptr<transport::Connection> connect(std::string /*address*/) override {
    return std::make_shared<ScriptedConnection>();
  }

  // Its socket gets an abstract name from the kernel, and serves only to announce a connection.
  std::shared_ptr<transport::Listener> listen(std::string /*address*/) override {
    os::Fd socket;
    TP_CHECK(!os::openSocket(AF_UNIX, socket));
    const sockaddr unnamed{AF_UNIX};
    TP_CHECK(bind(socket.get(), &unnamed, sizeof(sa_family_t)) == 0);
    TP_CHECK(::listen(socket.get(), 1) == 0);
    addresses_.push_back(os::SocketAddress::localOf(socket.get()));
    return std::make_shared<transport::Listener>(
        std::move(socket), "here", [](os::Fd) { return std::make_shared<ScriptedConnection>(); });
  }

  void knock(size_t listener) const {
    os::Fd socket;
    TP_CHECK(!os::openSocket(AF_UNIX, socket));
    const os::SocketAddress& address = addresses_.at(listener);
    TP_CHECK(::connect(socket.get(), address.get(), address.length) == 0);
  }

 private:
  const std::string kind_;
  std::vector<os::SocketAddress> addresses_;
};

struct Subject {
  Subject() {
    context.registerTransport(0, "low", low);
    context.registerTransport(1, "high", std::make_shared<ScriptedTransport>("high"));
    context.registerChannel(1, "xth", channel::xth::create());
    context.registerChannel(0, "mpt", channel::mpt::createForced({}, {}));
    for (const char* url : {"low://", "low://?key=secret"})
      listeners.push_back(context.listen({url}));
  }

  const std::shared_ptr<ScriptedTransport> low = std::make_shared<ScriptedTransport>("low");
  Context context{ContextOptions().limits(
      {.metadataBytes = 1 << 20, .tensorsPerMessage = 1000, .messageBytes = 8 << 20})};
  std::vector<std::shared_ptr<Listener>> listeners;
};

// Valid frames that the fuzzer goes on to change, and frames that are its own from the start.
std::string nextFrame(FuzzedDataProvider& input) {
  const auto text = [&] { return input.ConsumeRandomLengthString(40); };
  const auto number = [&] { return input.ConsumeIntegral<uint8_t>(); };
  const wire::Terms terms{
      1 << 20, 1000, 8 << 20, input.ConsumeIntegral<uint16_t>(), {"xth", "mpt", "basic"}};
  switch (input.ConsumeIntegralInRange(0, 9)) {
    case 0:
      return framed(wire::Hello{text(), text()});
    case 1:
      return framed(wire::Proof{text()});
    case 2:
      return framed(wire::Welcome{terms, text(), {{"high", text(), text()}}});
    case 3:
      return framed(wire::Setup{terms, text(), number(), {{text(), text()}}});
    case 4:
      return framed(wire::Note{number(), text()});
    case 5:
      return framed(wire::Offer{wire::chunkId(number(), number()), number(), text()});
    case 6:
      return framed(wire::Request{number(), number(), number(), true, {number(), number()}});
    case 7: {
      const uint8_t flags = number() % 64;
      const uint8_t length = number();
      const bool held = flags % 2 == 1;
      return messageOfOneTensor(flags, length, text(), held ? 0 : length);
    }
    case 8:
      return text();
    default: {
      const auto kind = static_cast<wire::Kind>(number() % 16);
      const std::string head = input.ConsumeRandomLengthString();
      return framed(kind, head, number());
    }
  }
}

void use(Pipe& pipe) {
  static std::string bytes(3 << 20, 'x');
  const Operation sending = pipe.startSend({.tensors = {{CpuBuffer{bytes.data()}, bytes.size()}}});
  OwnedMessage message;
  while (pipe.recv(message).ok()) continue;
}

void fuzz(FuzzedDataProvider& input) {
  // Never destroyed: its thread must not end after OpenSSL has cleaned up at exit.
  static Subject& subject = *new Subject;
  const bool listens = input.ConsumeBool();
  const bool keyed = input.ConsumeBool();
  script = wire::preamble();
  const size_t changeAt = input.ConsumeIntegral<uint16_t>();
  const char changeTo = input.ConsumeIntegral<char>();
  while (input.remaining_bytes() > 0) script += nextFrame(input);
  if (changeAt > 0 && changeAt <= script.size()) script[changeAt - 1] = changeTo;

  connectionsMade = 0;
  if (listens) {
    subject.low->knock(keyed);
  } else {
    const auto pipe = subject.context.connect(keyed ? "low://?key=secret" : "low://");
    TP_CHECK(!keyed || !pipe->awaitEstablished().ok());
    use(*pipe);
  }
  // A connection that stays is a hang, which libFuzzer's timeout reports.
  while (connectionsMade == 0 || connectionsLeft > 0) {
    std::shared_ptr<Pipe> pipe;
    if (!subject.listeners[keyed]->accept(pipe, 20us).ok()) continue;
    TP_CHECK(!keyed);
    use(*pipe);
  }
}

}  // namespace
}  // namespace tensorpipe::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  tensorpipe::test::fuzz(input);
  return 0;
}
