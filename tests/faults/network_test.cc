// Hosts, which are network namespaces of the test's own, and the links between them.
#include <unistd.h>

#include <csignal>
#include <thread>

#include <tests/faults/confine.h>
#include <tests/faults/local.h>

namespace tensorpipe::test {
namespace {

constexpr auto kUnreachableTime = 1s;

using HostBody = std::function<void(Pipe&, const Line&)>;

using MakeContext = std::function<std::shared_ptr<Context>()>;

// The newcomer's context, on hosts that cannot read each other's memory unless `crossMemory`.
MakeContext newcomer(bool crossMemory = false) {
  return [=] {
    if (!crossMemory) forbidSystemCall("process_vm_readv", EPERM);
    return makeContext(ContextOptions().limits({.unreachableTime = kUnreachableTime}));
  };
}

void runHosts(const HostBody& server, const HostBody& client,
              const MakeContext& makeHostContext = newcomer()) {
  runProcesses(
      [&](const Line& line) {
        const std::string address = becomeHost(line, true);
        const auto context = makeHostContext();
        const auto listener = context->listen({"uv://" + address});
        line.say(listener->url());
        const auto pipe = acceptOne(*listener);
        server(*pipe, line);
        line.meet();
      },
      [&](const Line& line) {
        becomeHost(line, false);
        const auto context = makeHostContext();
        const auto pipe = context->connect(line.hear());
        client(*pipe, line);
        line.meet();
      });
}

void sendLarge(Pipe& pipe, const Line& /*line*/) {
  EXPECT_OK(pipe.send(Parcel::filled(kLarge, 0).message(), patience()));
}

void recvLarge(Pipe& pipe, const Line& /*line*/) {
  Parcel parcel = Parcel::blank(kLarge, 0);
  EXPECT_OK(pipe.recvInto(parcel.message(), patience()));
  EXPECT_TRUE(parcel.isIntact());
}

TEST(Network, AnotherNetworkNamespaceGetsTcpAndWhatElseWorks) {
  for (const bool crossMemory : {false, true}) {
    runHosts(
        sendLarge,
        [&](Pipe& pipe, const Line& line) {
          recvLarge(pipe, line);
          const PipeInfo info = pipe.info();
          EXPECT_EQ(info.transport, "uv");
          EXPECT_NE(info.passedOverTransports.at("shm"), "");
          EXPECT_EQ(routeOf(info, "cma").received.bytes > 0, crossMemory) << info.toString();
        },
        newcomer(crossMemory));
  }
}

TEST(Network, BasicOpensLanesUnlessItIsForced) {
  for (const bool forced : {false, true}) {
    runHosts(
        sendLarge,
        [&](Pipe& pipe, const Line& line) {
          recvLarge(pipe, line);
          EXPECT_GT(routeOf(pipe.info(), forced ? "basic" : "mpt").received.bytes, 0U);
        },
        [&] {
          auto context = std::make_shared<Context>();
          context->registerTransport(0, "uv", transport::uv::create());
          context->registerChannel(
              0, "basic", forced ? channel::basic::createForced() : channel::basic::create());
          return context;
        });
  }
}

// The server has a write in flight, and the client only waits.
TEST(Network, AVanishedHostFailsPendingOperations) {
  runHosts(
      [](Pipe& pipe, const Line& line) {
        sendLarge(pipe, line);
        line.meet();
        line.await("unplugged");
        const auto start = Clock::now();
        EXPECT_ERROR(pipe.send(Parcel::filled(kLarge, 0).message(), patience()), PeerLostError);
        EXPECT_LT(Clock::now() - start, 10 * kUnreachableTime);
      },
      [](Pipe& pipe, const Line& line) {
        recvLarge(pipe, line);
        line.meet();
        ip("link set cable down");
        line.say("unplugged");
        const auto start = Clock::now();
        EXPECT_ERROR(endOf(pipe), PeerLostError);
        EXPECT_LT(Clock::now() - start, 10 * kUnreachableTime);
      });
}

// Its kernel still answers, though with a closed window.
TEST(Network, APeerStoppedInADebuggerIsNotCutOff) {
  const Shape shape{.payloads = {kMiB}};
  constexpr size_t kCount = 24;
  runSides(
      cpuPath("uv_basic"),
      [&](Side& side) {
        side.write(shape);
        const Parcel parcel = side.filled(shape);
        stopProcess(side.peerPid);
        std::vector<Completion> writes;
        for (size_t i = 0; i < kCount; i++) writes.push_back(side.startWrite(parcel));
        std::this_thread::sleep_for(3 * kUnreachableTime);
        EXPECT_FALSE(writes.back().done());
        kill(side.peerPid, SIGCONT);
        for (const Completion& written : writes) EXPECT_OK(written);
      },
      [&](Side& side) {
        for (size_t i = 0; i <= kCount; i++) side.read(shape);
      },
      {.limits = {.unreadBytes = 64 * kMiB, .unreachableTime = kUnreachableTime}});
}

// A host with its own name and hosts file, and no name server.
void becomeHostNamed(const std::string& name, const std::string& hosts) {
  enterNamespaces(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS);
  ASSERT_EQ(sethostname(name.data(), name.size()), 0);
  replaceFile("/etc/hosts", hosts);
  replaceFile("/etc/nsswitch.conf", "hosts: files\n");
  ip("link add cable type veth peer name plug");
  ip("address add 192.0.2.1/24 dev cable");
  ip("link set cable up");
  ip("link set plug up");
}

CHILD_TEST(Addresses, UnusableCandidatesOfTheHostNameAreSkipped) {
  becomeHostNamed("node", "fe80::1 node\n127.0.1.1 node\n");
  const auto [error, address] = transport::uv::lookupAddrForHostname();
  EXPECT_OK(error);
  EXPECT_EQ(address, "192.0.2.1");
}

CHILD_TEST(Addresses, EveryCandidateOfANameIsTried) {
  becomeHostNamed("node", "fe80::1 node\n::1 node\n127.0.1.1 node\n192.0.2.1 node\n");
  const auto context = contextFor("uv_basic");
  const auto listener = context->listen({"uv://192.0.2.1:4000"});
  expectToGetIn(*context, "uv://node:4000", *listener);
  const auto named = context->listen({"uv://node"});
  expectToGetIn(*context, named->url(), *named);
}

CHILD_TEST(Addresses, UrlsWorkAsPeopleTypeThem) {
  becomeHostNamed("node", "127.0.0.1 localhost\n::1 localhost\n");
  const auto context = contextFor("uv_basic");
  const auto listener = context->listen({" UV://0.0.0.0:4000 "});
  for (const char* url : {"uv://localhost:4000", "tcp://127.0.0.1:4000", "127.0.0.1:4000",
                          "  Uv://LOCALHOST:4000\n", "uv://192.0.2.1:4000/"}) {
    SCOPED_TRACE(url);
    expectToGetIn(*context, url, *listener);
  }
  for (const char* url :
       {"uv://[::1]:4001", "uv://[::1]", "uv://::1", "uv://localhost", "uv://:0"}) {
    SCOPED_TRACE(url);
    const auto other = context->listen({url});
    expectToGetIn(*context, other->url(), *other);
  }
}

CHILD_TEST(Addresses, AnErrorNamesTheAddressAndTheCause) {
  becomeHostNamed("node", "");
  const auto context = contextFor("shm_basic");
  const std::tuple<std::string, std::string, std::string> failures[] = {
      {"uv://", "127.0.0.1:4000", "refused"},
      {"uv://", "198.51.100.1:4000", "unreachable"},
      {"uv://", "nowhere:4000", "not known"},
      {"shm://", "nobody-listens", "refused"}};
  for (const auto& [scheme, address, cause] : failures) {
    const std::string error = endOf(*context->connect(scheme + address)).what();
    EXPECT_TRUE(mentions(error, address.substr(0, address.find(':'))));
    EXPECT_TRUE(mentions(error, cause));
  }
  EXPECT_TRUE(mentions(thrownBy<std::runtime_error>([&] { context->listen({"uv://192.0.2.9"}); }),
                       "192.0.2.9"));
  EXPECT_TRUE(mentions(std::get<0>(transport::uv::lookupAddrForIface("eth9")).what(), "eth9"));
  EXPECT_EQ(std::get<1>(transport::uv::lookupAddrForIface("cable")), "192.0.2.1");
}

}  // namespace
}  // namespace tensorpipe::test
