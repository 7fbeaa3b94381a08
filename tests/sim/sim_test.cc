// TP_SIM_SEED=N replays the one run that a failure names.
#include <gtest/gtest.h>

#include <tests/sim/world.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

void simulateSeeds(Peers peers, uint64_t first, uint64_t count) {
  if (const char* replay = std::getenv("TP_SIM_SEED")) {
    first = std::stoull(replay);
    count = 1;
  }
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < 10; seed++) {
    Choices choices(seed);
    uint64_t steps = choices.below(3000);
    try {
      simulate(choices, peers, [&] { return steps-- > 0; });
    } catch (const std::exception& failure) {
      ADD_FAILURE() << "TP_SIM_SEED=" << seed << ": " << failure.what();
      failures++;
    }
  }
}

constexpr uint64_t kQuickSeeds = kSanitized ? 500 : 5000;
constexpr uint64_t kLongSeeds = 200'000;

TEST(Simulation, HonestPeersKeepTheContract) {
  simulateSeeds(Peers::kHonest, 0, kQuickSeeds);
}

TEST(Simulation, AHostileLinkCannotHangOrCorruptASide) {
  simulateSeeds(Peers::kHostile, 0, kQuickSeeds);
}

TEST(Simulation, Long_ManyMoreSeeds) {
  simulateSeeds(Peers::kHonest, kQuickSeeds, kLongSeeds);
  simulateSeeds(Peers::kHostile, kQuickSeeds, kLongSeeds);
}

}  // namespace
}  // namespace tensorpipe::test
