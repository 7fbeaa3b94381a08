#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <future>
#include <thread>

#include <tests/share/support.h>

namespace tensorpipe::test {
namespace {

Path shm() {
  return cpuPath("shm_basic");
}

// Lends one block, and lets go of it.
share::Lease lendFilled(Side& side, size_t size, char mark) {
  share::Lease lease;
  REQUIRE_OK(share::lend(*side.pipe, messageOf({filledMemory(size, mark)}), lease));
  EXPECT_EQ(lease.tensors(), 1);
  return lease;
}

size_t entriesOf(const char* folder) {
  return std::distance(std::filesystem::directory_iterator(folder), {});
}

TEST(Lending, BothSidesSeeTheSameMemoryUntilItIsReturned) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Memory memory = filledMemory(8 * kMiB, 1);
        share::Lease lease;
        REQUIRE_OK(share::lend(*side.pipe, messageOf({memory}), lease));
        side.line.say("sent without waiting");
        side.line.await("written");
        EXPECT_TRUE(holdsOnly(memory, 2));
        EXPECT_ERROR(lease.wait(1ms), TimeoutError, "1 of 1");
        side.line.say("let go");
        EXPECT_OK(lease.wait());
        EXPECT_EQ(routeOf(side.pipe->info(), "lent").sent.bytes, 8 * kMiB);
      },
      [](Side& side) {
        side.line.await("sent without waiting");
        const share::View view = borrowOne(side);
        EXPECT_EQ(view.size(), 8 * kMiB);
        EXPECT_TRUE(holdsOnly(view, 1));
        std::memset(view.data(), 2, view.size());
        side.line.say("written");
        side.line.await("let go");
      });
}

TEST(Lending, OnlyTheAllocatorsMemoryIsLent) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Memory memory = filledMemory(kMiB, 1);
        bytesOf(memory)[100] = 2;
        std::string plain(3 * kMiB, 3);
        Message message{.metadata = "whole"};
        message.payloads = {{.data = memory.data(), .length = 7}};
        message.tensors = {
            {.buffer = CpuBuffer{plain.data()}, .length = plain.size()},
            {.buffer = CpuBuffer{bytesOf(memory) + 100}, .length = 1, .metadata = "b"},
            {.buffer = CpuBuffer{memory.data()}, .length = 0},
            {.buffer = CpuBuffer{plain.data()}, .length = 5}};
        share::Lease lease;
        REQUIRE_OK(share::lend(*side.pipe, message, lease));
        EXPECT_EQ(lease.tensors(), 1);
        EXPECT_OK(lease.wait());
      },
      [](Side& side) {
        share::BorrowedMessage message;
        REQUIRE_OK(share::borrow(*side.pipe, message));
        EXPECT_EQ(message.metadata, "whole");
        EXPECT_TRUE(holdsOnly(message.payloads.at(0).data, 7, 1));
        ASSERT_EQ(message.tensors.size(), 4);
        EXPECT_EQ(message.tensors[1].metadata, "b");
        const std::vector<char> marks{3, 2, 0, 3};
        for (const size_t i : {0, 1, 3}) {
          const Message::Tensor& tensor = message.tensors[i];
          EXPECT_TRUE(holdsOnly(tensor.buffer.unwrap<CpuBuffer>().ptr, tensor.length, marks[i]));
          EXPECT_EQ(static_cast<bool>(message.views[i]), i == 1);
        }
      });
}

TEST(Lending, WithoutSharedMemoryItIsACopy) {
  runSides(
      cpuPath("uv_basic"),
      [](Side& side) {
        const share::Memory memory = filledMemory(4 * kMiB, 1);
        share::Lease lease;
        REQUIRE_OK(share::lend(*side.pipe, messageOf({memory}), lease));
        EXPECT_EQ(lease.tensors(), 0);
        EXPECT_TRUE(lease.done());
      },
      [](Side& side) {
        share::BorrowedMessage message;
        REQUIRE_OK(share::borrow(*side.pipe, message));
        EXPECT_FALSE(message.views.at(0));
        EXPECT_TRUE(holdsOnly(message.tensors[0].buffer.unwrap<CpuBuffer>().ptr, 4 * kMiB, 1));
      });
}

TEST(Lending, APlainReceiverGetsACopy) {
  runSides(
      shm(),
      [](Side& side) {
        for (const Shape& shape : {side.small(), side.large(), side.huge(), side.large()}) {
          const Parcel parcel = Parcel::filled(shape, 0, shareableMemory());
          share::Lease lease;
          REQUIRE_OK(share::lend(*side.pipe, parcel.message(), lease));
          EXPECT_EQ(lease.tensors(), shape.tensors.size());
          EXPECT_OK(lease.wait());
        }
      },
      [](Side& side) {
        side.read(side.small());
        side.read(side.large());
        side.recv(side.huge());
        OwnedMessage message;
        REQUIRE_OK(side.pipe->recv(message));
        EXPECT_EQ(message.tensors.at(0).length, side.path.largeBytes);
      });
}

TEST(Lending, AViewOfWhatWasNotLentIsRefusedAndTheMessageStays) {
  runSides(
      shm(), [](Side& side) { side.send({.tensors = {100}}); },
      [](Side& side) {
        share::View view;
        Message message{.tensors = {{.buffer = view.target(), .length = 100}}};
        EXPECT_ERROR(side.pipe->recvInto(message), LogicError, "not lent");
        side.recv({.tensors = {100}});
      });
}

TEST(Lending, MemoryIsReusedOnlyAfterItsReturn) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Lease lease = lendFilled(side, kMiB, 1);
        side.line.meet();
        share::trim();
        const share::Memory next = filledMemory(kMiB, 2);
        EXPECT_EQ(share::usage().usedBytes, 2 * kMiB);
        side.line.meet();
        EXPECT_OK(lease.wait());
        EXPECT_EQ(share::usage().usedBytes, kMiB);
      },
      [](Side& side) {
        const share::View view = borrowOne(side);
        side.line.meet();
        side.line.meet();
        EXPECT_TRUE(holdsOnly(view, 1));
      });
}

TEST(Lending, ALeaseOutlivesBothContexts) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Lease held = lendFilled(side, kMiB, 1);
        const share::Lease unread = lendFilled(side, kMiB, 2);
        side.context->join();
        EXPECT_OK(unread.wait());
        EXPECT_FALSE(held.done());
        std::promise<void> called;
        held.whenDone([&] { called.set_value(); });
        side.line.say("let go");
        EXPECT_EQ(called.get_future().wait_for(patience()), std::future_status::ready);
      },
      [](Side& side) {
        const share::View view = borrowOne(side);
        Descriptor next;
        REQUIRE_OK(side.pipe->peek(next));
        side.context->join();
        side.line.await("let go");
        EXPECT_TRUE(holdsOnly(view, 1));
      });
}

TEST(Lending, TheReceiversDeathEndsItsLeasesThoughItsChildLives) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Lease held = lendFilled(side, kMiB, 1);
        const share::Lease unread = lendFilled(side, kMiB, 2);
        side.line.await("holding");
        kill(side.peerPid, SIGKILL);
        EXPECT_OK(held.wait(patience()));
        EXPECT_OK(unread.wait(patience()));
        EXPECT_EQ(share::usage().usedBytes, 0);
      },
      [](Side& side) {
        share::View view = borrowOne(side);
        if (fork() == 0) {
          view = {};
          side.line.say("holding");
          side.line.tryHear();
          exitAtOnce();
        }
        pause();
      },
      {.kills = true});
}

TEST(Lending, WhatWasLentOutlivesALenderThatDiedBeforeItWasReceived) {
  runSides(
      shm(),
      [](Side& side) {
        for (char mark = 1; mark <= 3; mark++) lendFilled(side, 40 * kMiB, mark);
        raise(SIGKILL);
      },
      [](Side& side) {
        while (side.line.tryHear()) {
        }
        std::this_thread::sleep_for(20ms);
        const std::vector views{borrowOne(side), borrowOne(side), borrowOne(side)};
        share::BorrowedMessage none;
        EXPECT_ERROR(share::borrow(*side.pipe, none), PeerLostError);
        side.context->join();
        for (char mark = 1; mark <= 3; mark++) EXPECT_TRUE(holdsOnly(views[mark - 1], mark));
      },
      {.kills = true});
}

TEST(Lending, ASendThatFailsLendsNothing) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Memory memory = filledMemory(kMiB, 1);
        Message message = messageOf({memory});
        message.tensors.push_back({.buffer = CpuBuffer{nullptr}, .length = 1});
        share::Lease lease;
        EXPECT_ERROR(share::lend(*side.pipe, message, lease), LogicError);
        EXPECT_TRUE(lease.done());
      },
      [](Side&) {});
}

TEST(Lending, ATokenWorksOnce) {
  runSides(
      shm(),
      [](Side& side) {
        const share::Memory memory = filledMemory(kMiB, 1);
        Message message = messageOf({memory});
        share::Lease lease;
        REQUIRE_OK(share::prepareLoan(*side.pipe, message, lease));
        REQUIRE_OK(side.pipe->send(message));
        REQUIRE_OK(side.pipe->send(message));
      },
      [](Side& side) {
        borrowOne(side);
        share::BorrowedMessage again;
        EXPECT_ERROR(share::borrow(*side.pipe, again), ProtocolError, "sent twice");
      });
}

TEST(Lending, WorksBeforeThePipeIsEstablished) {
  const Body lender = [](Side& side) { EXPECT_OK(lendFilled(side, kMiB, 1).wait()); };
  const Body borrower = [](Side& side) { EXPECT_TRUE(holdsOnly(borrowOne(side), 1)); };
  Path upgraded = cpuPath("shm_mpt");
  upgraded.firstListens = false;
  runSides(upgraded, lender, borrower, {.early = true});
}

TEST(Lending, ThousandsOfLoansTakeNoDescriptorsAndReturnFromAnyThread) {
  constexpr size_t kLoans = 4000;
  runSides(
      shm(),
      [](Side& side) {
        const size_t before = entriesOf("/proc/self/fd");
        std::vector<share::Lease> leases;
        for (size_t i = 0; i < kLoans; i++) {
          leases.push_back(lendFilled(side, 1 + i, static_cast<char>(i)));
        }
        EXPECT_LE(entriesOf("/proc/self/fd"), before + 3);
        side.line.meet();
        for (const share::Lease& lease : leases) EXPECT_OK(lease.wait());
        EXPECT_EQ(share::usage().usedBytes, 0);
      },
      [](Side& side) {
        const size_t before = entriesOf("/proc/self/fd");
        std::vector<share::View> views;
        for (size_t i = 0; i < kLoans; i++) views.push_back(borrowOne(side));
        EXPECT_LE(entriesOf("/proc/self/fd"), before + 1);
        side.line.meet();
        const auto release = [&](size_t first) {
          for (size_t i = first; i < kLoans; i += 2) {
            EXPECT_TRUE(holdsOnly(std::exchange(views[i], {}), static_cast<char>(i)));
          }
        };
        const std::jthread other(release, 1);
        release(0);
      });
}

TEST(Lending, NothingRemainsOnceAllIsReturned) {
  runSides(
      shm(),
      [](Side& side) {
        // Nobody waits for this lease, or holds it.
        lendFilled(side, kMiB, 1);
        side.line.await("returned");
        share::trim();
        side.line.await("unmapped");
        const size_t threads = entriesOf("/proc/self/task");
        side.context->join();
        waitUntil("the engine's and the lender's threads end",
                  [&] { return entriesOf("/proc/self/task") <= threads - 2; });
      },
      [](Side& side) {
        borrowOne(side);
        EXPECT_EQ(side.pipe->info().counters["mapped_segments"], 1);
        side.line.say("returned");
        waitUntil("the segment is unmapped",
                  [&] { return side.pipe->info().counters["mapped_segments"] == 0; });
        side.line.say("unmapped");
      });
}

TEST(Lending, Long_MoreThanFourGibibytes) {
  constexpr size_t kSize = 4 * kGiB + 1;
  runSides(
      shm(), [](Side& side) { EXPECT_OK(lendFilled(side, kSize, 1).wait()); },
      [](Side& side) { EXPECT_TRUE(holdsOnly(borrowOne(side), 1)); });
}

}  // namespace
}  // namespace tensorpipe::test
