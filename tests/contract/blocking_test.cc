// Timeouts and cancellation never tear, lose or double a message.
#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include <tests/contract/contract.h>

namespace tensorpipe::test {
namespace {

// Repeats `call` until it is done. After a timeout it was either withdrawn, or goes on.
void insist(std::mt19937& random, const std::function<Outcome(Timeout)>& call) {
  const auto deadline = Clock::now() + patience();
  while (Clock::now() < deadline) {
    const Outcome outcome = call(std::chrono::microseconds(random() % 3 * (random() % 200)));
    if (outcome.ok()) return;
    if (!outcome.timedOut()) REQUIRE_OK(outcome);
    if (outcome.pending) return REQUIRE_OK(outcome.pending.wait(patience()));
  }
  giveUp("hung repeating a call");
}

TEST_P(Contract, RandomTimeoutsOnBothSidesDeliverEachMessageOnce) {
  const size_t count = GetParam().scaled(150);
  const auto shapeOf = [](const Side& side, size_t index) {
    return index % 25 == 9 ? side.large() : Shape{.tensors = {index * 7919 % 150'000, 1}};
  };
  run(
      [&](Side& side) {
        std::mt19937 random(1);
        for (size_t i = 0; i < count; i++) {
          const Parcel parcel = side.filled(shapeOf(side, i), i);
          insist(random,
                 [&](Timeout timeout) { return side.pipe->send(parcel.message(), timeout); });
          parcel.scribble();
        }
        side.pipe->close();
      },
      [&](Side& side) {
        std::mt19937 random(2);
        for (size_t i = 0; i < count; i++) {
          Parcel parcel = side.blank(shapeOf(side, i), i);
          if (i % 20 == 0) std::this_thread::sleep_for(2ms);
          insist(random,
                 [&](Timeout timeout) { return side.pipe->recvInto(parcel.message(), timeout); });
          EXPECT_TRUE(parcel.isIntact());
        }
        EXPECT_ERROR(side.startReadDescriptor(), EOFError);
      },
      {.limits = {.unreadBytes = 128 * kKiB}});
}

TEST_P(Contract, AWithdrawnRecvLeavesItsBuffersAndTheMessageAlone) {
  run(
      [](Side& side) {
        side.line.await("withdrawn");
        side.send(side.small());
      },
      [](Side& side) {
        Parcel parcel = side.blank(side.small());
        const Outcome outcome = side.pipe->recvInto(parcel.message(), 2ms);
        EXPECT_TRUE(outcome.timedOut());
        EXPECT_FALSE(outcome.pending);
        const Operation cancelled = side.pipe->startRecvInto(parcel.message());
        EXPECT_TRUE(cancelled.cancel());
        EXPECT_ERROR(cancelled.wait(), CancelledError);
        side.pipe->startRecvInto(parcel.message());
        side.line.say("withdrawn");
        side.recv(side.small());
        EXPECT_TRUE(parcel.isScribbled());
      });
}

TEST_P(Contract, AWithdrawnSendNeverArrives) {
  const Shape shape{.payloads = {64 * kKiB}};
  run(
      [&](Side& side) {
        // The reader's allowance runs out, and then a send cannot start.
        size_t sent = 0;
        for (;; sent++) {
          const Parcel parcel = side.filled(shape, sent);
          const Outcome outcome = side.pipe->send(parcel.message(), 20ms);
          if (outcome.pending) REQUIRE_OK(outcome.pending.wait(patience()));
          if (!outcome.ok() && !outcome.pending) {
            EXPECT_TRUE(outcome.timedOut());
            break;
          }
        }
        side.line.say(std::to_string(sent));
        side.send(side.small(), 1000);
      },
      [&](Side& side) {
        const size_t sent = std::stoul(side.line.hear());
        for (size_t i = 0; i < sent; i++) side.recv(shape, i);
        side.recv(side.small(), 1000);
      },
      {.limits = {.unreadBytes = 128 * kKiB}});
}

TEST_P(Contract, AStartedSendOutlivesItsTimeout) {
  run(
      [](Side& side) {
        const auto parcel = std::make_shared<Parcel>(side.filled(side.large()));
        Operation sending = side.pipe->startSend(parcel->message());
        side.line.await("described");
        EXPECT_ERROR(sending.wait(1ms), TimeoutError);
        EXPECT_FALSE(sending.cancel());
        EXPECT_FALSE(sending.done());
        const Completion sent;
        sending.whenDone(sent);
        sending.detach(parcel);
        side.line.say("detached");
        EXPECT_OK(sent);
        waitUntil("the buffers are let go", [&] { return parcel.use_count() == 1; });
      },
      [](Side& side) {
        Descriptor descriptor;
        REQUIRE_OK(side.pipe->peek(descriptor, patience()));
        side.line.say("described");
        side.line.await("detached");
        side.recv(side.large());
      });
}

TEST_P(Contract, DroppingAStartedSendHandsItsBuffersBack) {
  run(
      [](Side& side) {
        const Parcel parcel = side.filled(side.large());
        {
          const Operation sending = side.pipe->startSend(parcel.message());
          side.line.await("described");
        }
        parcel.scribble();
        side.line.say("dropped");
        EXPECT_ERROR(side.pipe->send({}, patience()), PipeClosedError);
      },
      [](Side& side) {
        const Parcel parcel = side.blank(side.large());
        REQUIRE_OK(side.startReadDescriptor());
        side.line.say("described");
        side.line.await("dropped");
        EXPECT_ERROR(side.startRead(parcel), EOFError);
      });
}

TEST_P(Contract, ARecvFromAStoppedSenderIsHandedBackAndFinishes) {
  if (GetParam().oneProcess) GTEST_SKIP() << "both sides would stop";
  run([](Side& side) { side.send(side.large()); },
      [](Side& side) {
        Descriptor descriptor;
        REQUIRE_OK(side.pipe->peek(descriptor, patience()));
        Parcel parcel = side.blank(side.large());
        stopProcess(side.peerPid);
        const Outcome outcome = side.pipe->recvInto(parcel.message(), 10ms);
        kill(side.peerPid, SIGCONT);
        // A route may need no help from the sender.
        if (!outcome.ok()) {
          ASSERT_TRUE(outcome.timedOut() && outcome.pending) << outcome.error.what();
          EXPECT_OK(outcome.pending.wait(patience()));
        }
        EXPECT_TRUE(parcel.isIntact());
      });
}

TEST_P(Contract, RecvOwnsAlignedHostMemoryAndReusesIt) {
  run(
      [](Side& side) {
        side.send(side.small(), 0);
        side.send(side.large(), 1);
        side.send({.tensors = {0, 1}}, 2);
      },
      [](Side& side) {
        OwnedMessage message;
        for (uint64_t seed = 0; seed < 3; seed++) {
          Descriptor descriptor;
          REQUIRE_OK(side.pipe->peek(descriptor, patience()));
          REQUIRE_OK(side.pipe->recv(message, patience()));
          const Parcel expected = Parcel::filled(Shape::of(descriptor), seed);
          EXPECT_EQ(message.metadata, expected.message().metadata);
          ASSERT_EQ(message.tensors.size(), 2);
          for (size_t i = 0; i < message.tensors.size(); i++) {
            const auto bytesOf = [i](const Message& of) {
              return std::string_view(static_cast<char*>(of.tensors[i].buffer.deviceMemory().ptr),
                                      of.tensors[i].length);
            };
            EXPECT_TRUE(bytesOf(message) == bytesOf(expected.message()));
            EXPECT_EQ(reinterpret_cast<uintptr_t>(bytesOf(message).data()) % 64, 0);
            EXPECT_EQ(message.tensors[i].metadata, expected.message().tensors[i].metadata);
          }
        }
      });
}

TEST_P(Contract, CloseFromAnotherThreadEndsEveryBlockingCall) {
  run(
      [](Side& side) {
        const Parcel parcel = side.filled(side.large());
        const std::jthread sender(
            [&] { EXPECT_ERROR(side.pipe->send(parcel.message(), patience()), PipeClosedError); });
        const std::jthread receiver([&] {
          OwnedMessage message;
          EXPECT_ERROR(side.pipe->recv(message, patience()), PipeClosedError);
        });
        std::this_thread::sleep_for(5ms);
        side.context->join();
      },
      idle);
}

TEST_P(Contract, WaitForAnyReturnsForTheOneThatIsDone) {
  run(
      [](Side& side) {
        const Side other = side.another();
        side.line.await("waiting");
        other.send(side.small());
        side.line.meet();
      },
      [](Side& side) {
        const Side other = side.another();
        OwnedMessage nothing;
        Parcel parcel = side.blank(side.small());
        const Operation quiet = side.pipe->startRecv(nothing);
        const Operation busy = other.pipe->startRecvInto(parcel.message());
        EXPECT_FALSE(Operation::waitForAny({&quiet, &busy}, 1ms));
        side.line.say("waiting");
        EXPECT_TRUE(Operation::waitForAny({&quiet, &busy}, patience()));
        EXPECT_TRUE(busy.done());
        EXPECT_FALSE(quiet.done());
        EXPECT_TRUE(parcel.isIntact());
        side.line.meet();
      });
}

TEST_P(Contract, CallsBackToBackLeaveTheOtherPipesServed) {
  run(
      [](Side& side) {
        const Side other = side.another();
        const Completion described = other.startReadDescriptor();
        side.line.say("armed");
        for (const auto until = Clock::now() + patience(); !described.done();) {
          ASSERT_LT(Clock::now(), until);
          side.send({});
          side.recv({});
        }
        side.pipe->close();
        side.line.meet();
      },
      [](Side& side) {
        const Side other = side.another();
        side.line.await("armed");
        OwnedMessage message;
        for (int echoes = 0; side.pipe->recv(message, patience()).ok(); echoes++) {
          if (echoes == 100) other.send({});
          EXPECT_OK(side.pipe->send(message));
        }
        side.line.meet();
      });
}

}  // namespace
}  // namespace tensorpipe::test
