// Two processes on one kernel that share less than they seem to.
#include <sys/mount.h>

#include <tests/faults/confine.h>
#include <tests/faults/local.h>

namespace tensorpipe::test {
namespace {

constexpr uid_t kNobody = 65534;

// As PyTorch does it: every backend is registered, and only the TCP address is published.
Path everyBackend() {
  Path path = cpuPath("shm_cma");
  path.url = "uv://127.0.0.1";
  path.registerBackends = [base = path.registerBackends](Context& context) {
    base(context);
    context.registerChannel(-1, "basic", channel::basic::create());
    context.registerChannel(1, "xth", channel::xth::create());
  };
  return path;
}

// Moves a large tensor each way. Returns the route by which this side's arrived.
std::string exchange(const Side& side) {
  const PipeInfo before = side.pipe->info();
  const Parcel outgoing = side.filled(side.large());
  const Completion written = side.startWrite(outgoing);
  side.read(side.large());
  EXPECT_OK(written);
  for (const PipeInfo::Route& route : side.pipe->info().routes) {
    const uint64_t earlier = before.routes.empty() ? 0 : routeOf(before, route.name).received.bytes;
    if (route.received.bytes >= earlier + side.path.largeBytes) return route.name;
  }
  return "several routes";
}

void expectCma(Side& side) {
  EXPECT_EQ(exchange(side), "cma") << side.pipe->info().toString();
  EXPECT_EQ(side.pipe->info().transport, "shm");
}

void expectFallback(Side& side) {
  for (int round = 0; round < 2; round++) {
    EXPECT_EQ(exchange(side), "basic") << side.pipe->info().toString();
  }
  EXPECT_EQ(side.pipe->info().transport, "shm");
  EXPECT_NE(routeOf(side.pipe->info(), "cma").passedOver, "");
}

Body twice(const Body& body) {
  return [=](Side& side) {
    body(side);
    body(side);
  };
}

Body thenExit(const Body& body) {
  return [=](Side& side) {
    body(side);
    side.line.fallSilent();
    side.line.awaitSilence();
    exitAtOnce();
  };
}

void forbidCrossMemory() {
  forbidSystemCall("process_vm_readv", EPERM);
}

TEST(Isolation, CrossMemoryDeniedFromTheStart) {
  runSides(everyBackend(), expectFallback, expectFallback,
           {.beforeFirst = forbidCrossMemory,
            .beforeSecond = [] { forbidSystemCall("process_vm_readv", ENOSYS); }});
}

TEST(Isolation, CrossMemoryDeniedOneWay) {
  runSides(everyBackend(), thenExit(expectFallback), twice(expectCma),
           {.beforeFirst = [] { becomeUser(kNobody); }});
}

TEST(Isolation, CrossMemoryDeniedLater) {
  runSides(
      everyBackend(),
      [](Side& side) {
        expectCma(side);
        forbidCrossMemory();
        expectFallback(side);
        EXPECT_TRUE(mentions(routeOf(side.pipe->info(), "cma").passedOver, "not permitted"));
      },
      [](Side& side) {
        expectCma(side);
        twice(expectCma)(side);
      });
}

TEST(Isolation, WithNoOtherChannelTheConnectionCarriesTheBytes) {
  runSides(cpuPath("shm_cma"), expectFallback, expectFallback,
           {.beforeFirst = forbidCrossMemory, .beforeSecond = forbidCrossMemory});
}

TEST(Isolation, TwoUsers) {
  runSides(everyBackend(), thenExit(expectFallback), thenExit(expectFallback),
           {.beforeFirst = [] { becomeUser(kNobody); },
            .beforeSecond = [] { becomeUser(kNobody - 1); }});
}

TEST(Isolation, AUserThatChangesLater) {
  const auto body = [](uid_t uid) {
    return thenExit([=](Side& side) {
      expectCma(side);
      side.line.meet();
      becomeUser(uid);
      side.line.meet();
      expectFallback(side);
    });
  };
  runSides(everyBackend(), body(kNobody), body(kNobody - 1));
}

// Both are process 1, so whoever trusted a process id would read its own memory.
TEST(Isolation, TwoPidNamespaces) {
  runSides(everyBackend(), thenExit(expectFallback), thenExit(expectFallback),
           {.beforeFirst = enterPidNamespace, .beforeSecond = enterPidNamespace});
}

TEST(Isolation, APidNamespaceThatIsVisibleOneWay) {
  runSides(everyBackend(), thenExit(expectFallback), twice(expectCma),
           {.beforeFirst = enterPidNamespace});
}

TEST(Isolation, WithoutMemfdThePipeStaysOnTcpAndSaysWhy) {
  const auto forbid = [] { forbidSystemCall("memfd_create", ENOSYS); };
  const auto body = [](Side& side) {
    EXPECT_EQ(exchange(side), "cma");
    const PipeInfo info = side.pipe->info();
    EXPECT_EQ(info.transport, "uv");
    EXPECT_TRUE(mentions(info.passedOverTransports.at("shm"), "memfd_create"));
  };
  runSides(everyBackend(), body, body, {.beforeFirst = forbid, .beforeSecond = forbid});
}

void expectFastPathsWith(size_t bytes, const std::function<void()>& spoilDevShm) {
  const auto before = [&] {
    enterNamespaces(CLONE_NEWNS);
    spoilDevShm();
  };
  for (Path path : {cpuPath("shm_basic"), cpuPath("shm_cma")}) {
    path.largeBytes = bytes;
    const auto body = [](Side& side) {
      EXPECT_EQ(exchange(side), side.path.route);
      EXPECT_EQ(side.pipe->info().transport, "shm");
    };
    runSides(path, body, body, {.beforeFirst = before, .beforeSecond = before});
  }
}

TEST(Isolation, DevShmIsMissingReadOnlyOrTiny) {
  expectFastPathsWith(3 * kMiB, [] { mountTmpfs("/dev", ""); });
  expectFastPathsWith(3 * kMiB, [] { mountTmpfs("/dev/shm", "", MS_RDONLY); });
  expectFastPathsWith(3 * kMiB, [] { mountTmpfs("/dev/shm", "size=4k"); });
}

TEST(Isolation, Long_AGibibyteMovesPastADevShmOf64Megabytes) {
  expectFastPathsWith(kGiB, [] { mountTmpfs("/dev/shm", "size=64m"); });
}

}  // namespace
}  // namespace tensorpipe::test
