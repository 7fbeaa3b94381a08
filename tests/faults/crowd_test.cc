// Many clients, many pipes, and few descriptors.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include <tests/faults/confine.h>
#include <tests/faults/local.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

class Crowd : public testing::TestWithParam<Path> {};
INSTANTIATE_TEST_SUITE_P(Cpu, Crowd,
                         testing::Values(cpuPath("uv_basic"), cpuPath("shm_cma"),
                                         cpuPath("shm_mpt")),
                         pathName);

constexpr size_t kClients = 256;

// The clients dial while the server is stopped, and it then accepts one at a time.
void expectAllToConnect(const Path& path, const Terms& terms) {
  runSides(
      path,
      [](Side& side) {
        stopProcess(side.peerPid);
        std::vector<std::shared_ptr<Pipe>> pipes;
        std::vector<Completion> writes(kClients);
        for (size_t i = 0; i < kClients; i++) {
          pipes.push_back(side.context->connect(side.url));
          pipes.back()->write({.metadata = std::to_string(i)}, writes[i]);
        }
        std::this_thread::sleep_for(100ms);
        kill(side.peerPid, SIGCONT);
        for (const Completion& written : writes) EXPECT_OK(written);
      },
      [](Side& side) {
        std::set<std::string> seen;
        for (size_t i = 0; i < kClients; i++) {
          if (i % 64 == 0) std::this_thread::sleep_for(20ms);
          OwnedMessage message;
          REQUIRE_OK(acceptOne(*side.listener)->recv(message, patience()));
          seen.insert(message.metadata);
        }
        EXPECT_EQ(seen.size(), kClients);
      },
      terms);
}

Path dialledFirst(Path path) {
  path.firstListens = false;
  return path;
}

TEST_P(Crowd, AllClientsOfASlowListenerConnect) {
  expectAllToConnect(dialledFirst(GetParam()), {});
}

TEST_P(Crowd, ClientsPastTheUnacceptedLimitWaitTheirTurn) {
  expectAllToConnect(dialledFirst(GetParam()), {.limits = {.unacceptedPipes = 4}});
}

TEST_P(Crowd, AFullBacklogIsRetried) {
  runInProcess([] {
    enterNamespaces(CLONE_NEWNET);
    if (!(std::ofstream("/proc/sys/net/core/somaxconn") << kClients / 2 << std::flush)) {
      skipBecause("the backlog of this test's own network cannot be set");
    }
    expectAllToConnect(dialledFirst(GetParam()), {});
  });
}

// PyTorch's set of backends.
Path withSixteenLanes(const std::string& base) {
  Path path = cpuPath(base);
  path.url = "uv://127.0.0.1";
  path.registerBackends = [registerBase = path.registerBackends](Context& context) {
    registerBase(context);
    context.registerChannel(1, "mpt", makeMpt(16));
  };
  return path;
}

void expectTwoHundredToFit(const Path& path, const Shape& shape) {
  const auto limit = [] { limitDescriptors(1024); };
  const auto withPipes = [&](const Body& use) {
    return [=](Side& base) {
      std::vector<Side> sides;
      for (int i = 0; i < 200; i++) use(sides.emplace_back(base.another()));
      base.line.meet();
    };
  };
  runSides(path, withPipes([&](Side& side) { side.write(shape); }),
           withPipes([&](Side& side) { side.read(shape); }),
           {.beforeFirst = limit, .beforeSecond = limit});
}

TEST(Descriptors, TwoHundredPipesWithSixteenLanesFitIn1024) {
  expectTwoHundredToFit(withSixteenLanes("uv_basic"), {.tensors = {1000}});
  expectTwoHundredToFit(withSixteenLanes("shm_cma"), {.tensors = {1000}});
}

TEST(Descriptors, Long_TheyStillFitWhenEachUsesItsLanes) {
  expectTwoHundredToFit(withSixteenLanes("uv_basic"), {.tensors = {17 * kMiB}});
}

// Takes every free descriptor, until it is destroyed.
class Exhaustion {
 public:
  Exhaustion() {
    limitDescriptors(256);
    for (int fd = 0; (fd = dup(STDERR_FILENO)) >= 0;) taken_.push_back(fd);
  }
  ~Exhaustion() {
    for (const int fd : taken_) close(fd);
  }

 private:
  std::vector<int> taken_;
};

TEST_P(Crowd, ADiallerWithNoDescriptorLosesOnlyTheNewPipe) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  runSides(
      dialledFirst(GetParam()),
      [](Side& side) {
        side.write(side.small());
        {
          const Exhaustion exhaustion;
          EXPECT_TRUE(mentions(endOf(*side.context->connect(side.url)).what(), "open files"));
          side.write(side.large());
        }
        side.another().write(side.large());
      },
      [](Side& side) {
        side.read(side.small());
        side.read(side.large());
        side.another().read(side.large());
      });
}

TEST_P(Crowd, AListenerWithNoDescriptorRecoversWithoutSpinning) {
  if (kSanitized) GTEST_SKIP() << "sanitizers need descriptors of their own";
  runSides(
      dialledFirst(GetParam()),
      [](Side& side) {
        side.line.await("exhausted");
        const auto early = side.context->connect(side.url);
        side.line.meet();
        side.write(side.large());
        side.line.await("recovered");
        const auto late = side.context->connect(side.url);
        EXPECT_OK(late->send({.metadata = "late"}, patience()));
        side.line.meet();
      },
      [](Side& side) {
        {
          const Exhaustion exhaustion;
          side.line.say("exhausted");
          side.line.meet();
          EXPECT_LT(cpuShareOver(300ms), 0.05);
          side.read(side.large());
        }
        side.line.say("recovered");
        // The early client may have been turned away, or may have waited.
        OwnedMessage message;
        std::vector<std::shared_ptr<Pipe>> pipes;
        waitUntil("the late client is in", [&] {
          std::shared_ptr<Pipe> pipe;
          if (side.listener->accept(pipe, 0s).ok()) pipes.push_back(pipe);
          return std::any_of(pipes.begin(), pipes.end(),
                             [&](const auto& each) { return each->recv(message, 1ms).ok(); });
        });
        EXPECT_EQ(message.metadata, "late");
        side.line.meet();
      });
}

CHILD_TEST(Listeners, ClosingFailsPendingAcceptsAndSparesAcceptedPipes) {
  const auto context = makeContext();
  const auto listener = context->listen({"uv://127.0.0.1"});
  const auto pipe = context->connect(listener->url());
  const auto accepted = acceptOne(*listener);
  const Completion pending;
  const Completion later;
  listener->accept(pending);
  listener->close();
  listener->accept(later);
  EXPECT_ERROR(pending, ListenerClosedError);
  EXPECT_ERROR(later, ListenerClosedError);
  expectToCarry(*pipe, *accepted, kLarge);
  EXPECT_TRUE(mentions(endOf(*context->connect(listener->url())).what(), "refused"));
}

CHILD_TEST(Listeners, AMessageSurvivesAClientThatLeftBeforeAccept) {
  const auto server = makeContext();
  const auto listener = server->listen({"uv://127.0.0.1"});
  EXPECT_OK(makeContext()->connect(listener->url())->send({.metadata = "hello"}, patience()));
  const auto pipe = acceptOne(*listener);
  OwnedMessage message;
  EXPECT_OK(pipe->recv(message, patience()));
  EXPECT_EQ(message.metadata, "hello");
  EXPECT_ERROR(endOf(*pipe), EOFError);
}

// Lanes open on first need, which may be long after the listener has gone.
TEST(Listeners, LanesWorkOrStepAsideAfterTheListenerClosed) {
  Path path = cpuPath("uv_basic");
  path.registerBackends = [base = path.registerBackends](Context& context) {
    base(context);
    context.registerChannel(1, "mpt", makeMpt(0));
  };
  runSides(
      path,
      [](Side& side) {
        side.line.await("closed");
        side.write(side.huge());
      },
      [](Side& side) {
        side.listener.reset();
        side.line.say("closed");
        side.read(side.huge());
      });
}

}  // namespace
}  // namespace tensorpipe::test
