// The process stays the application's.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include <tests/faults/confine.h>
#include <tests/faults/local.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

class Hygiene : public testing::TestWithParam<Path> {};
INSTANTIATE_TEST_SUITE_P(Cpu, Hygiene, testing::ValuesIn(pathsBetweenProcesses()), pathName);

void talk(const Side& side) {
  side.write(side.large());
  side.read(side.large());
}

void answer(const Side& side) {
  side.read(side.large());
  side.write(side.large());
}

std::vector<void (*)(int)> signalHandlers() {
  std::vector<void (*)(int)> handlers;
  for (int signal = 1; signal < SIGSYS; signal++) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

TEST_P(Hygiene, NothingIsInheritedByExecOrLeftAfterJoin) {
  std::map<int, std::string> descriptors;
  const auto handlers = signalHandlers();
  const auto note = [&] { descriptors = descriptorsAtRest(); };
  const auto check = [&](Side& side) {
    for (const auto& [fd, target] : openDescriptors()) {
      EXPECT_TRUE(descriptors.contains(fd) || (fcntl(fd, F_GETFD) & FD_CLOEXEC)) << target;
    }
    EXPECT_EQ(signalHandlers(), handlers);
    EXPECT_GT(libraryThreads(), 0);
    side.context->join();
    EXPECT_EQ(openDescriptors(), descriptors);
    EXPECT_EQ(sharedMappings(), 0);
    // The kernel may list a thread for a moment after it was joined.
    waitUntil("no thread is left", [] { return libraryThreads() == 0; });
  };
  runSides(
      GetParam(),
      [&](Side& side) {
        talk(side);
        check(side);
      },
      [&](Side& side) {
        answer(side);
        check(side);
      },
      {.beforeFirst = note, .beforeSecond = note});
}

TEST_P(Hygiene, ExitWithALiveContextNeitherHangsNorCrashes) {
  for (const bool contextIsStatic : {false, true}) {
    runSides(
        GetParam(),
        [&](Side& side) {
          talk(side);
          const Parcel parcel = side.filled(side.huge());
          side.pipe->write(parcel.message(), [](const Error&) {});
          side.line.await("reading");
          static const auto kContext = contextIsStatic ? std::move(side.context) : nullptr;
          std::exit(0);
        },
        [](Side& side) {
          answer(side);
          const Parcel parcel = side.blank(side.huge());
          REQUIRE_OK(side.startReadDescriptor());
          const Completion read = side.startRead(parcel);
          side.line.say("reading");
          EXPECT_TRUE(read.wait() || parcel.isIntact());
          EXPECT_TRUE(side.startReadDescriptor().wait());
        });
  }
}

// One child exits, one runs another program and one sleeps. The last two outlive their parent.
TEST_P(Hygiene, ForkedChildrenNeitherDisturbAPipeNorHideTheParentsDeath) {
  runSides(
      GetParam(),
      [](Side& side) {
        talk(side);
        runInProcess([&] {
          EXPECT_ERROR(side.pipe->send({}, patience()), LogicError, "fork");
          EXPECT_ERROR(side.startReadDescriptor(), LogicError, "fork");
          side.pipe.reset();
          side.listener.reset();
          side.context.reset();
          exitAtOnce();
        });
        for (const bool execs : {false, true}) {
          const pid_t child = fork();
          if (child == 0) {
            if (execs) execlp("sleep", "sleep", "20", nullptr);
            sleep(20);
            _exit(0);
          }
          side.line.say(std::to_string(child));
        }
        talk(side);
        side.line.hear();
      },
      [](Side& side) {
        answer(side);
        const pid_t children[] = {std::stoi(side.line.hear()), std::stoi(side.line.hear())};
        answer(side);
        const Completion ended = side.startReadDescriptor();
        kill(side.peerPid, SIGKILL);
        const auto start = Clock::now();
        EXPECT_ERROR(ended, PeerLostError);
        EXPECT_LT(Clock::now() - start, 1s);
        for (const pid_t child : children) EXPECT_EQ(kill(child, SIGKILL), 0);
      },
      {.kills = true});
}

TEST_P(Hygiene, AnIdlePipeUsesNoCpu) {
  const auto rest = [](const Side& side) {
    const Completion waiting = side.startReadDescriptor();
    std::this_thread::sleep_for(50ms);
    EXPECT_LT(cpuShareOver(400ms), kSanitized ? 0.05 : 0.005);
    side.line.meet();
    side.pipe->close();
    EXPECT_TRUE(waiting.wait());
  };
  runSides(
      GetParam(),
      [&](Side& side) {
        talk(side);
        rest(side);
      },
      [&](Side& side) {
        answer(side);
        rest(side);
      });
}

TEST(Process, OneMessageEveryFiveMillisecondsDoesNotKeepACoreBusy) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer's own work would be measured";
  const auto underFivePercent = [](const Body& step) {
    return [=](Side& side) {
      const auto start = Clock::now();
      const auto used = cpuTime();
      for (int i = 0; i < 100; i++) step(side);
      EXPECT_LT(std::chrono::duration<double>(cpuTime() - used) / (Clock::now() - start), 0.05);
    };
  };
  for (const char* path : {"uv_basic", "shm_basic"}) {
    runSides(cpuPath(path), underFivePercent([](Side& side) {
               std::this_thread::sleep_for(5ms);
               side.write({});
             }),
             underFivePercent([](Side& side) { side.recv({}); }));
  }
}

CHILD_TEST(Process, MakingAContextStartsNoThreadAndOpensNothing) {
  const auto descriptors = openDescriptors();
  const auto context = makeContext();
  EXPECT_FALSE(context->backends().empty());
  EXPECT_EQ(libraryThreads(), 0);
  EXPECT_EQ(openDescriptors(), descriptors);
}

CHILD_TEST(Process, NothingIsPutInTheFileSystem) {
  enterNamespaces(CLONE_NEWNS);
  const char* const folders[] = {"/tmp", "/dev/shm", "/run"};
  for (const char* folder : folders) mountTmpfs(folder, "");
  ASSERT_EQ(chdir("/tmp"), 0);
  const auto context = makeContext();
  const auto listener = context->listen({"uv://127.0.0.1", "shm://named"});
  const auto pipe = context->connect(listener->url());
  const auto accepted = acceptOne(*listener);
  expectToCarry(*pipe, *accepted, kLarge);
  for (const char* folder : folders) EXPECT_TRUE(std::filesystem::is_empty(folder)) << folder;
  // A sanitizer could not find this program again, if it was built under one of the folders.
  exitAtOnce();
}

// The handler runs after OpenSSL's own, and gives a dialler time to arrive.
TEST(Process, AHandshakeDuringExitIsHarmless) {
  if (kSanitized) GTEST_SKIP() << "it leaks its context on purpose";
  runProcesses(
      [](const Line& line) {
        std::atexit([] { std::this_thread::sleep_for(200ms); });
        const auto& context = *new std::shared_ptr(makeContext());
        const auto listener = context->listen({"uv://127.0.0.1"});
        line.say(listener->url());
        acceptOne(*listener);
        std::exit(0);
      },
      [](const Line& line) {
        const auto context = makeContext();
        const std::string url = line.hear();
        EXPECT_OK(context->connect(url)->awaitEstablished(patience()));
        waitUntil("the listener's process ends", [&] {
          const Error error = context->connect(url)->awaitEstablished(patience()).error;
          return static_cast<bool>(mentions(error.what(), "refused"));
        });
      });
}

TEST(Process, AForkedChildCanMakeItsOwnContext) {
  if (kSanitized) GTEST_SKIP() << "sanitizers allow no new thread after a fork with threads";
  runInProcess([] {
    const auto context = makeContext();
    const auto listener = context->listen({"uv://127.0.0.1"});
    const Process child([&] {
      const auto own = makeContext();
      EXPECT_OK(own->connect(listener->url())->send(Parcel::filled(kLarge, 0).message()));
    });
    Parcel parcel = Parcel::blank(kLarge, 0);
    EXPECT_OK(acceptOne(*listener)->recvInto(parcel.message(), patience()));
    EXPECT_TRUE(parcel.isIntact());
  });
}

}  // namespace
}  // namespace tensorpipe::test
