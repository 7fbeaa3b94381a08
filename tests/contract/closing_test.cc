// However a pipe ends, no successful write is lost and no wrong byte is delivered.
#include <atomic>
#include <csignal>
#include <random>
#include <thread>

#include <tests/contract/contract.h>
#include <tests/support/shared.h>

namespace tensorpipe::test {
namespace {

// Payloads are host memory on every path, so this is written without the reader's help.
const Shape kEager{.payloads = {200 * kKiB, 5}};
constexpr size_t kEagerCount = 8;

// The writer leaves right after its last write, with a message of the reader's still unread.
template <class ExpectedError>
void expectDeliveryAfter(const Path& path, const Body& leave) {
  runSides(
      path,
      [&](Side& side) {
        side.line.await("there is something to read");
        side.write(side.large());
        for (size_t i = 0; i < kEagerCount; i++) side.write(kEager, i);
        leave(side);
      },
      [&](Side& side) {
        side.write(kEager);
        side.line.say("there is something to read");
        side.read(side.large());
        side.line.awaitSilence();
        for (size_t i = 0; i < kEagerCount; i++) side.read(kEager, i);
        EXPECT_ERROR(side.startReadDescriptor(), ExpectedError);
      });
}

TEST_P(Contract, WritesSurviveTheWritersClose) {
  expectDeliveryAfter<EOFError>(GetParam(), [](Side& side) { side.pipe->close(); });
}

TEST_P(Contract, WritesSurviveTheWritersJoin) {
  expectDeliveryAfter<EOFError>(GetParam(), [](Side& side) { side.context->join(); });
}

TEST_P(Contract, WritesSurviveTheWritersExit) {
  if (GetParam().oneProcess) GTEST_SKIP() << "both sides would exit";
  expectDeliveryAfter<PeerLostError>(GetParam(), [](Side&) { exitAtOnce(); });
}

TEST_P(Contract, ALargeWriteSurvivesAnExitFromItsCallback) {
  if (GetParam().oneProcess) GTEST_SKIP() << "both sides would exit";
  run(
      [](Side& side) {
        const Parcel parcel = side.filled(side.large());
        side.pipe->write(parcel.message(), [](const Error& error) {
          EXPECT_OK(error);
          exitAtOnce();
        });
        side.line.hear();
      },
      [](Side& side) {
        side.read(side.large());
        EXPECT_ERROR(side.startReadDescriptor(), PeerLostError);
      });
}

// From before a transfer has begun until after it is over, on a fast path and on a slow one.
void pauseInRound(size_t round, size_t rounds) {
  if (round > 0) std::this_thread::sleep_for(50us * (size_t{1} << (10 * round / rounds)));
}

TEST_P(Contract, ASenderThatClosesAndOverwritesNeverDeliversWrongBytes) {
  const size_t rounds = GetParam().scaled(6);
  run(
      [&](Side& base) {
        for (size_t round = 0; round < rounds; round++) {
          const Side side = base.another();
          const Parcel parcel = side.filled(side.huge());
          const Completion written;
          side.pipe->write(parcel.message(), [&](const Error& error) {
            // The end first, so that a copy that is still going on would meet it.
            const Message::Tensor& tensor = parcel.message().tensors[0];
            char* end = static_cast<char*>(tensor.buffer.deviceMemory().ptr) + tensor.length;
            if (tensor.buffer.isCpu()) end[-1] = static_cast<char>(~end[-1]);
            written(error);
          });
          side.line.await("reading");
          pauseInRound(round, rounds);
          side.pipe->close();
          const bool succeeded = !written.wait();
          parcel.scribble();
          side.line.say(succeeded ? "succeeded" : "failed");
        }
      },
      [&](Side& base) {
        for (size_t round = 0; round < rounds; round++) {
          const Side side = base.another();
          const Parcel parcel = side.blank(side.huge());
          REQUIRE_OK(side.startReadDescriptor());
          side.line.say("reading");
          const Error error = side.startRead(parcel).wait();
          EXPECT_TRUE(error || parcel.isIntact()) << parcel.isIntact().message();
          const bool writeSucceeded = side.line.hear() == "succeeded";
          EXPECT_FALSE(writeSucceeded && error) << error.what();
        }
      });
}

TEST_P(Contract, NothingWritesToAReadersBufferAfterItsCallback) {
  const size_t rounds = GetParam().scaled(6);
  run(
      [&](Side& base) {
        const Parcel parcel = base.filled(base.huge());
        for (size_t round = 0; round < rounds; round++) {
          const Side side = base.another();
          side.startWrite(parcel).wait();
          side.line.meet();
        }
        EXPECT_TRUE(parcel.isIntact());
      },
      [&](Side& base) {
        const Parcel parcel = base.blank(base.huge());
        for (size_t round = 0; round < rounds; round++) {
          const Side side = base.another();
          REQUIRE_OK(side.startReadDescriptor());
          const Completion read = side.startRead(parcel);
          pauseInRound(round, rounds);
          side.pipe->close();
          EXPECT_TRUE(read.wait().isOfType<PipeClosedError>() || parcel.isIntact());
          parcel.scribble();
          side.line.meet();
          EXPECT_TRUE(parcel.isScribbled());
        }
      });
}

Shape shapeInStream(const Side& side, size_t index) {
  return index % 5 == 4 ? side.large() : Shape{.tensors = {index * 40'009 % 300'000}};
}

// Receives until the pipe fails, and returns the number of messages.
size_t readUntilPeerIsLost(const Side& side) {
  for (size_t count = 0;; count++) {
    Parcel parcel = side.blank(shapeInStream(side, count), count);
    const Outcome outcome = side.pipe->recvInto(parcel.message(), patience());
    if (!outcome.ok()) {
      EXPECT_ERROR(outcome, PeerLostError);
      return count;
    }
    EXPECT_TRUE(parcel.isIntact());
  }
}

std::jthread killLater(pid_t pid, unsigned seed) {
  return std::jthread([=] {
    std::mt19937 random(seed + testing::UnitTest::GetInstance()->random_seed());
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 30'000));
    kill(pid, SIGKILL);
  });
}

TEST_P(Contract, AWriterKilledAtAnyMomentLosesNoSuccessfulWrite) {
  if (GetParam().oneProcess) GTEST_SKIP() << "both sides would die";
  for (unsigned round = 0; round < GetParam().scaled(6); round++) {
    const Shared<std::atomic<size_t>> written;
    run(
        [&](Side& side) {
          for (size_t i = 0;; i++) {
            const Parcel parcel = side.filled(shapeInStream(side, i), i);
            REQUIRE_OK(side.pipe->send(parcel.message(), patience()));
            *written = i + 1;
          }
        },
        [&](Side& side) {
          const std::jthread killer = killLater(side.peerPid, round);
          const size_t received = readUntilPeerIsLost(side);
          EXPECT_GE(received, *written);
          EXPECT_LE(received, *written + 1);
        },
        {.kills = true});
  }
}

TEST_P(Contract, AReaderKilledAtAnyMomentFailsTheWriter) {
  if (GetParam().oneProcess) GTEST_SKIP() << "both sides would die";
  for (unsigned round = 0; round < GetParam().scaled(4); round++) {
    run(
        [&](Side& side) {
          const std::jthread killer = killLater(side.peerPid, round);
          Error error;
          for (size_t i = 0; !error; i++) {
            error = side.startWrite(side.filled(shapeInStream(side, i), i)).wait();
          }
          EXPECT_ERROR(error, PeerLostError);
          EXPECT_ERROR(side.startReadDescriptor(), PeerLostError);
        },
        readUntilPeerIsLost, {.kills = true});
  }
}

TEST_P(Contract, TheFirstErrorSticksInBothDirections) {
  run(
      [](Side& side) {
        side.write(kEager);
        side.context->join();
        side.line.say("closed");
      },
      [](Side& side) {
        side.line.await("closed");
        // No read is being served, so nothing holds this failure back.
        const Parcel parcel = side.filled(side.large());
        EXPECT_ERROR(side.startWrite(parcel), EOFError);
        EXPECT_ERROR(side.startReadDescriptor(), EOFError);
        side.pipe->close();
        EXPECT_ERROR(side.startWrite(parcel), EOFError);
      });
}

TEST_P(Contract, AReaderThatRearmsGetsEveryMessageBeforeAWriteFails) {
  run(
      [](Side& side) {
        for (size_t i = 0; i < kEagerCount; i++) side.write(kEager, i);
        side.context->join();
        side.line.say("closed");
      },
      [](Side& side) {
        side.line.await("closed");
        const Parcel reply = side.filled(side.large());
        std::vector<Parcel> parcels;
        for (size_t i = 0; i < kEagerCount; i++) parcels.push_back(side.blank(kEager, i));
        size_t received = 0;
        const Completion ended;
        Pipe::read_descriptor_callback_fn next = [&](const Error& error, const Descriptor&) {
          if (error) return ended(error);
          side.pipe->write(reply.message(), [&](const Error& writeError) {
            EXPECT_ERROR(writeError, EOFError);
            EXPECT_EQ(received, kEagerCount);
          });
          side.pipe->read(parcels.at(received).allocation(), [&](const Error& readError) {
            EXPECT_OK(readError);
            EXPECT_TRUE(parcels[received++].isIntact());
            side.pipe->readDescriptor(next);
          });
        };
        side.pipe->readDescriptor(next);
        EXPECT_ERROR(ended, EOFError);
        side.context->join();
        EXPECT_EQ(received, kEagerCount);
      });
}

TEST_P(Contract, BlockingRecvGetsEveryMessageAfterAFailedSend) {
  run(
      [](Side& side) {
        for (size_t i = 0; i < kEagerCount; i++) side.send(kEager, i);
        side.context->join();
        side.line.say("closed");
      },
      [](Side& side) {
        side.line.await("closed");
        EXPECT_ERROR(side.pipe->send(side.filled(side.large()).message(), patience()), EOFError);
        for (size_t i = 0; i < kEagerCount; i++) side.recv(kEager, i);
        OwnedMessage message;
        EXPECT_ERROR(side.pipe->recv(message, patience()), EOFError);
      });
}

}  // namespace
}  // namespace tensorpipe::test
