// What many pipes, many connections and many messages cost.
#include <malloc.h>
#include <sys/resource.h>

#include <iostream>
#include <thread>

#include <tests/support/side.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

class Footprint : public testing::TestWithParam<Path> {};
INSTANTIATE_TEST_SUITE_P(Cpu, Footprint,
                         testing::Values(cpuPath("uv_mpt"), cpuPath("shm_basic"),
                                         cpuPath("shm_cma")),
                         pathName);

struct Usage {
  size_t descriptors = openDescriptors().size();
  size_t resident = residentBytes();
};

std::ostream& operator<<(std::ostream& stream, const Usage& usage) {
  return stream << usage.descriptors << " descriptors and " << usage.resident / kKiB << " KiB";
}

// Idle lanes and rings are given back after a while, so this waits for the usage to fall.
void expectAtMost(const Usage& before, size_t moreDescriptors, size_t moreBytes) {
  const auto deadline = Clock::now() + 10s;
  const auto within = [&](const Usage& now) {
    return now.descriptors <= before.descriptors + moreDescriptors &&
           (kSanitized || now.resident <= before.resident + moreBytes);
  };
  while (!within(Usage()) && Clock::now() < deadline) std::this_thread::sleep_for(20ms);
  const Usage after;
  EXPECT_TRUE(within(after)) << "from " << before << " to " << after;
  if (!GTEST_FLAG_GET(brief)) std::cout << "from " << before << " to " << after << std::endl;
}

void raiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

using Step = std::function<void(const Side&, const Shape&)>;

// Runs `body` on both sides, with a step that sends a message there and back.
void runEchoes(const Path& path, const std::function<void(Side&, const Step&)>& body) {
  runSides(
      path,
      [&](Side& side) {
        body(side, [](const Side& on, const Shape& shape) {
          on.write(shape);
          on.read(shape);
        });
      },
      [&](Side& side) {
        body(side, [](const Side& on, const Shape& shape) {
          on.read(shape);
          on.write(shape);
        });
      },
      {.beforeFirst = raiseDescriptorLimit, .beforeSecond = raiseDescriptorLimit});
}

void expectIdlePipesToBeCheap(const Path& path, size_t count, const Shape& usedFor) {
  runEchoes(path, [&](Side& base, const Step& echo) {
    echo(base, usedFor);
    const Usage before;
    std::vector<Side> sides;
    for (size_t i = 0; i < count; i++) echo(sides.emplace_back(base.another()), usedFor);
    expectAtMost(before, 3 * count, 256 * kKiB * count);
    base.line.meet();
  });
}

TEST_P(Footprint, FiveHundredIdlePipesAreCheap) {
  expectIdlePipesToBeCheap(GetParam(), GetParam().scaled(500), {.tensors = {4000}});
}

TEST_P(Footprint, AnIdlePipeKeepsNoMessageThatItHadSpilled) {
  if (kSanitized) GTEST_SKIP() << "a sanitizer has its own allocator";
  constexpr size_t kPipes = 20;
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const Shape shape{.tensors = {kMiB}};
  const auto body = [&](bool writes) {
    return [&, writes](Side& base) {
      std::vector<Side> sides;
      const size_t before = allocated();
      for (size_t i = 0; i < kPipes; i++) {
        const Side& side = sides.emplace_back(base.another());
        if (writes) side.write(shape);
        std::this_thread::sleep_for(5ms);
        if (!writes) side.read(shape);
      }
      waitUntil("the memory is given back",
                [&] { return allocated() < before + kPipes * 256 * kKiB; });
      base.line.meet();
    };
  };
  runSides(GetParam(), body(true), body(false));
}

TEST_P(Footprint, Long_IdlePipesAreCheapEvenAfterHeavyUse) {
  expectIdlePipesToBeCheap(GetParam(), 500, {.tensors = {kMiB}});
  expectIdlePipesToBeCheap(GetParam(), 500, {.tensors = {4 * kMiB}});
}

void expectFlatCycles(const Path& path, size_t cycles) {
  runEchoes(path, [&](Side& base, const Step& echo) {
    const auto cycle = [&](size_t count) {
      for (size_t i = 0; i < count; i++) {
        const Side side = base.another();
        echo(side, i % 50 == 0 ? side.large() : side.small());
      }
    };
    cycle(51);
    const Usage before;
    cycle(cycles);
    expectAtMost(before, 0, kMiB);
  });
}

TEST_P(Footprint, ConnectAndCloseCyclesLeaveNothing) {
  expectFlatCycles(GetParam(), GetParam().scaled(200));
}

TEST_P(Footprint, Long_TwoThousandCyclesLeaveNothing) {
  expectFlatCycles(GetParam(), 2000);
}

void expectFlatStream(const Path& path, uint64_t count) {
  const auto stream = [&](const Side& side, const std::function<void(uint64_t)>& step) {
    for (uint64_t i = 0; i < count / 10; i++) step(i);
    const Usage before;
    for (uint64_t i = count / 10; i < count; i++) step(i);
    expectAtMost(before, 0, 2 * Limits().unreadBytes);
    side.line.meet();
  };
  runSides(
      path,
      [&](Side& side) {
        uint64_t value = 0;
        const Message message{.tensors = {{CpuBuffer{&value}, sizeof value}}};
        stream(side, [&](uint64_t i) {
          value = i;
          REQUIRE_OK(side.pipe->send(message, 1min));
        });
      },
      [&](Side& side) {
        uint64_t value = 0;
        Message message{.tensors = {{CpuBuffer{&value}, sizeof value}}};
        stream(side, [&](uint64_t i) {
          REQUIRE_OK(side.pipe->recvInto(message, 1min));
          if (value != i) giveUp("message " + std::to_string(i) + " is wrong");
        });
      });
}

TEST_P(Footprint, AStreamOfMessagesLeavesNothing) {
  expectFlatStream(GetParam(), GetParam().scaled(20'000));
}

TEST_P(Footprint, Long_TenMillionMessagesLeaveNothing) {
  expectFlatStream(GetParam(), 10'000'000);
}

}  // namespace
}  // namespace tensorpipe::test
