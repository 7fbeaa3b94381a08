// A peer without the key never reaches accept, and the key never leaves the process.
#include <future>

#include <tests/faults/local.h>
#include <tests/faults/raw_socket.h>

namespace tensorpipe::test {
namespace {

constexpr const char* kKey = "correct-horse-battery";

std::string withoutKey(const std::string& url) {
  return url.substr(0, url.find('?'));
}

void expectRefusal(Context& client, const std::string& url, Listener& listener) {
  const auto pipe = client.connect(url);
  const Error error = pipe->send({.metadata = "let me in"}, patience()).error;
  EXPECT_ERROR(error, AuthenticationError, "key");
  EXPECT_FALSE(mentions(error.what() + pipe->info().toString(), kKey));
  expectNobodyWaits(listener);
}

class Keys : public testing::TestWithParam<Path> {};
INSTANTIATE_TEST_SUITE_P(Cpu, Keys, testing::ValuesIn(pathsBetweenProcesses()), pathName);

TEST_P(Keys, OnlyTheSameKeyGetsInAndEveryRouteStillWorks) {
  runInProcess([] {
    const Path& path = GetParam();
    const auto keyed = [&](const char* key) {
      return contextFor(path.name, ContextOptions().key(key));
    };
    const auto server = keyed(kKey);
    const auto listener = server->listen({path.url});
    EXPECT_FALSE(mentions(listener->url(), kKey));
    expectRefusal(*keyed(""), listener->url(), *listener);
    expectRefusal(*keyed("correct-horse-batterz"), listener->url(), *listener);

    const auto client = keyed(kKey);
    const auto pipe = client->connect(listener->url());
    expectToCarry(*pipe, *acceptOne(*listener), kLarge);
    EXPECT_EQ(pipe->info().transport, path.transport);
    EXPECT_GT(routeOf(pipe->info(), path.route).sent.bytes, 0);

    // A client with a key does not trust a server that has none.
    const auto open = server->listenWithoutKey({path.url});
    expectRefusal(*client, open->url(), *open);
    expectToGetIn(*keyed(""), open->url(), *open);
  });
}

CHILD_TEST(KeySources, TheNewcomersListenerMakesAKeyThatItsUrlCarries) {
  const auto context = makeContext();
  const auto listener = context->listen({"uv://127.0.0.1", "shm://"});
  const auto keyOf = [](const std::string& url) { return url.substr(url.find("?key=") + 5); };
  EXPECT_GE(keyOf(listener->url()).size(), 22);
  EXPECT_NE(keyOf(listener->url()), keyOf(context->listen({"uv://127.0.0.1"})->url()));
  for (const char* transport : {"uv", "shm"}) {
    expectRefusal(*makeContext(), withoutKey(listener->url(transport)), *listener);
    expectToGetIn(*makeContext(), listener->url(transport), *listener);
  }
}

CHILD_TEST(KeySources, AUrlOverridesTheOptionWhichOverridesTheEnvironment) {
  const auto keyless = contextFor("uv_basic");
  setenv("TP_AUTH_KEY", "environment", 1);
  const auto plain = contextFor("uv_basic");
  const auto optioned = contextFor("uv_basic", ContextOptions().key("option"));
  const std::pair<std::shared_ptr<Listener>, std::string> listenersAndKeys[] = {
      {plain->listen({"uv://127.0.0.1"}), "environment"},
      {optioned->listen({"uv://127.0.0.1"}), "option"},
      {optioned->listen({"uv://127.0.0.1?key=url"}), "url"}};
  for (const auto& [listener, right] : listenersAndKeys) {
    for (const char* key : {"environment", "option", "url"}) {
      const std::string url = withoutKey(listener->url()) + "?key=" + key;
      (key == right ? expectToGetIn : expectRefusal)(*keyless, url, *listener);
    }
  }
  const auto& fromEnvironment = listenersAndKeys[0].first;
  expectToGetIn(*plain, fromEnvironment->url(), *fromEnvironment);
}

CHILD_TEST(KeySources, AnyKeyCanBeWrittenInAUrl) {
  const auto server = makeContext(ContextOptions().key("a b&c=/?%Z"));
  const auto listener = server->listen({"uv://127.0.0.1"});
  expectToGetIn(*makeContext(), listener->url() + "?key=a%20b%26c%3d%2F%3F%25Z", *listener);
}

CHILD_TEST(KeySecrecy, ErrorsAboutAUrlLeaveItsKeyOut) {
  const auto context = makeContext();
  for (const std::string bad : {"pigeon://loft?", "uv://127.0.0.1:99999?", "uv://[::1?",
                                "uv://127.0.0.1:1?colour=red&", "uv://127.0.0.1:1&"}) {
    const std::string url = bad + "key=" + kKey;
    const auto pipe = context->connect(url);
    const std::string error = endOf(*pipe).what();
    EXPECT_FALSE(mentions(error + pipe->info().toString() + pipe->getRemoteName(), kKey));
    EXPECT_FALSE(mentions(thrownBy<std::exception>([&] { context->listen({url}); }), kKey));
  }
}

// A whole, successful conversation as seen from the wire.
Recording overhear(const os::SocketAddress& server, Listener& listener) {
  const RawSocket tap = RawSocket::listen();
  auto recording =
      std::async(std::launch::async, [&] { return relay(tap.accept(), RawSocket::dial(server)); });
  const auto client = contextFor("uv_basic", ContextOptions().key(kKey));
  expectToGetIn(*client, tap.url(), listener);
  client->join();
  return recording.get();
}

CHILD_TEST(KeySecrecy, AnOverheardConversationHasNoKeyAndCannotBeReplayed) {
  const NewListeners sockets;
  const auto server = contextFor("uv_basic", ContextOptions().key(kKey));
  const auto listener = server->listen({"uv://127.0.0.1"});
  const os::SocketAddress address = sockets.addresses().at(0);
  const Recording recording = overhear(address, *listener);
  EXPECT_TRUE(mentions(recording.fromServer, "basic"));
  EXPECT_FALSE(mentions(recording.fromClient + recording.fromServer, kKey));

  const RawSocket replayer = RawSocket::dial(address);
  replayer.send(recording.fromClient);
  EXPECT_FALSE(mentions(replayer.receiveAll(), "basic"));
  expectNobodyWaits(*listener);

  const RawSocket impostor = RawSocket::listen();
  const auto pipe = server->connect(impostor.url());
  const Operation sending = pipe->startSend({.metadata = "for the real server"});
  const RawSocket fooled = impostor.accept();
  fooled.send(recording.fromServer);
  EXPECT_ERROR(sending.wait(patience()), AuthenticationError);
  EXPECT_FALSE(mentions(fooled.receiveAll(), "for the real server"));
}

}  // namespace
}  // namespace tensorpipe::test
