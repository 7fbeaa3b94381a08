// Seeing what a pipe does, and why.
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>
#include <deque>
#include <fstream>
#include <sstream>

#include <tests/faults/confine.h>
#include <tests/faults/local.h>

namespace tensorpipe::test {
namespace {

std::string pendingOf(const Pipe& pipe) {
  return testing::PrintToString(pipe.info().pending);
}

TEST(Reports, CountersAndRoutesFollowTheTraffic) {
  const auto expectTraffic = [](const Side& side, PipeInfo::Traffic PipeInfo::Route::*direction) {
    const PipeInfo info = side.pipe->info();
    EXPECT_EQ(info.remoteName, side.pipe->getRemoteName());
    EXPECT_EQ(info.routes.at(0).name, "inline");
    EXPECT_EQ((info.routes.at(0).*direction).bytes, 3110 + 18);
    EXPECT_EQ((info.routes.at(0).*direction).buffers, 3 + 2);
    EXPECT_EQ((routeOf(info, "cma").*direction).bytes, side.path.largeBytes);
    EXPECT_EQ((routeOf(info, "cma").*direction).buffers, 1);
    EXPECT_EQ(info.messagesSent + info.messagesReceived, 2);
    EXPECT_TRUE(info.pending.empty()) << info.toString();
  };
  runSides(
      cpuPath("shm_cma"),
      [&](Side& side) {
        side.write(side.small());
        side.write(side.large());
        expectTraffic(side, &PipeInfo::Route::sent);
      },
      [&](Side& side) {
        side.read(side.small());
        side.read(side.large());
        expectTraffic(side, &PipeInfo::Route::received);
      });
}

TEST(Reports, EachPendingOperationSaysWhatItWaitsFor) {
  runSides(
      cpuPath("uv_basic"),
      [](Side& side) {
        const Parcel parcel = side.filled(side.large());
        const Completion written = side.startWrite(parcel);
        side.line.await("described");
        EXPECT_TRUE(mentions(pendingOf(*side.pipe), "write"));
        EXPECT_TRUE(mentions(pendingOf(*side.pipe), "the peer"));
        side.line.meet();
        side.pipe->close();
        written.wait();
        EXPECT_EQ(side.pipe->info().state, "pipe closed");
        side.line.say("closed");
      },
      [](Side& side) {
        REQUIRE_OK(side.startReadDescriptor());
        const Completion next = side.startReadDescriptor();
        side.line.say("described");
        EXPECT_TRUE(mentions(pendingOf(*side.pipe), "read to be called"));
        side.line.meet();
        side.line.await("closed");
        side.pipe->close();
        next.wait();
      });
}

CHILD_TEST(Reports, ABackendThatCannotWorkIsKeptWithItsReason) {
  forbidSystemCall("process_vm_readv", EPERM);
  const auto context = makeContext();
  const std::vector<BackendInfo> backends = context->backends();
  const auto problemOf = [&](const std::string& name) {
    const auto found = std::find_if(backends.begin(), backends.end(),
                                    [&](const BackendInfo& each) { return each.name == name; });
    return found == backends.end() ? "it is missing" : found->problem;
  };
  EXPECT_EQ(problemOf("uv"), "");
  EXPECT_EQ(problemOf("basic"), "");
  EXPECT_TRUE(mentions(problemOf("cma"), "process_vm_readv"));
}

// What a process prints that refuses one client and serves another.
std::string outputOfASession(bool verbose) {
  const int output = memfd_create("output", MFD_CLOEXEC);
  runInProcess([&] {
    verbose ? setenv("TP_VERBOSE_LOGGING", "1", 1) : unsetenv("TP_VERBOSE_LOGGING");
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    const auto context = contextFor("shm_cma", ContextOptions().name("evil\nforged line\x1b[2J"));
    const auto listener = context->listen({"uv://127.0.0.1?key=hush-hush"});
    endOf(*context->connect("uv://" + listener->address("uv") + "?key=hush-not"));
    const auto pipe = context->connect(listener->url());
    expectToCarry(*pipe, *acceptOne(*listener), kLarge);
  });
  std::stringstream text;
  text << std::ifstream("/proc/self/fd/" + std::to_string(output)).rdbuf();
  close(output);
  return text.str();
}

TEST(Logging, NothingIsPrintedByDefault) {
  EXPECT_EQ(outputOfASession(false), "");
}

TEST(Logging, DecisionsAreLoggedOnRequestWithNoKeyAndNoRawPeerText) {
  const std::string log = outputOfASession(true);
  for (const char* words : {"shm", "cma", "key"}) EXPECT_TRUE(mentions(log, words));
  for (const char* words : {"hush", "\nforged", "\x1b"}) EXPECT_FALSE(mentions(log, words));
}

CHILD_TEST(Reports, AnMptThatIsRegisteredTakesThePlaceOfTheOneThatBasicBrings) {
  Context context;
  context.registerTransport(0, "uv", transport::uv::create());
  context.registerChannel(1, "basic", channel::basic::create());
  context.registerChannel(0, "own", makeMpt(2));
  const auto listener = context.listen({"uv://127.0.0.1"});
  const auto pipe = context.connect(listener->url());
  REQUIRE_OK(pipe->awaitEstablished(patience()));
  std::vector<std::string> names;
  for (const PipeInfo::Route& route : pipe->info().routes) names.push_back(route.name);
  EXPECT_EQ(names, (std::vector<std::string>{"inline", "shared", "basic", "own"}));
}

TEST(Reports, LoadsThatAreAskedForTogetherStayOnTheLanes) {
  static constexpr size_t kMessages = 8;
  const auto many = [](bool writes) {
    return [writes](Side& side) {
      std::deque<Parcel> parcels;
      std::deque<Operation> operations;
      for (size_t seed = 0; seed < kMessages; seed++) {
        parcels.push_back(writes ? side.filled(kLarge, seed) : side.blank(kLarge, seed));
      }
      if (!writes) side.line.await("all are queued");
      if (!writes) stopProcess(side.peerPid);
      for (Parcel& parcel : parcels) {
        operations.push_back(writes ? side.pipe->startSend(parcel.message())
                                    : side.pipe->startRecvInto(parcel.message()));
      }
      if (writes) side.line.say("all are queued");
      std::this_thread::sleep_for(20ms);
      if (!writes) kill(side.peerPid, SIGCONT);
      for (const Operation& operation : operations) EXPECT_OK(operation.wait(patience()));
      const PipeInfo::Route lanes = routeOf(side.pipe->info(), "mpt");
      EXPECT_EQ((writes ? lanes.sent : lanes.received).buffers, kMessages);
    };
  };
  runSides(cpuPath("uv_mpt"), many(true), many(false));
}

}  // namespace
}  // namespace tensorpipe::test
