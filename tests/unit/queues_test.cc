#include <deque>
#include <random>

#include <gtest/gtest.h>

#include <tensorpipe/common/fifo.h>
#include <tensorpipe/core/bulk_turns.h>

namespace tensorpipe::test {
namespace {

TEST(Fifo, BehavesLikeADeque) {
  std::minstd_rand random(3);
  Fifo<unsigned> fifo;
  std::deque<unsigned> model;
  for (unsigned step = 0; step < 20'000; step++) {
    const unsigned choice = random() % 9;
    if (choice < 4 || model.empty()) {
      fifo.push(step);
      model.push_back(step);
    } else if (choice < 7) {
      ASSERT_EQ(fifo.pop(), model.front());
      model.pop_front();
    } else {
      const unsigned item = step - random() % 20;
      ASSERT_EQ(fifo.remove(item), std::erase(model, item) > 0);
    }
    ASSERT_EQ(fifo.size(), model.size());
    for (size_t index = 0; index < model.size(); index++) ASSERT_EQ(fifo[index], model[index]);
  }
}

TEST(BulkTurns, BulkyPipesTakeEqualRunsAndASmallOneNeverWaits) {
  using Ticket = core::BulkTurns::Ticket;
  core::BulkTurns turns;
  std::vector<Ticket> bulky(3, Ticket(turns));
  Ticket small(turns);
  std::vector<size_t> moved(bulky.size());
  for (int turn = 0; turn < 3000; turn++) {
    for (size_t pipe = 0; pipe < bulky.size(); pipe++) {
      if (!bulky[pipe].admit()) continue;
      bulky[pipe].report(tuning::kBytesPerTurn);
      moved[pipe] += tuning::kBytesPerTurn;
    }
    ASSERT_TRUE(small.admit());
    small.report(8);
  }
  const auto [least, most] = std::ranges::minmax(moved);
  EXPECT_LE(most - least, tuning::kBytesPerBulkRun);
  EXPECT_LT(most, 1200 * tuning::kBytesPerTurn);
  EXPECT_EQ(turns.waitingPipes(), 2U);

  bulky[0].report(0);
  bulky[1].report(0);
  EXPECT_TRUE(bulky[2].admit());
  EXPECT_EQ(turns.waitingPipes(), 0U);
}

}  // namespace
}  // namespace tensorpipe::test
