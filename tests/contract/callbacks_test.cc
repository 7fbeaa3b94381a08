// Each callback fires once, alone, on a flat stack, and may do anything.
#include <atomic>
#include <thread>

#include <tests/contract/contract.h>

namespace tensorpipe::test {
namespace {

// Leaves operations of every kind pending on a peer that does nothing, and then calls `end`.
void expectEachCallbackAfter(const Path& path, const Body& end) {
  runSides(
      path,
      [&](Side& side) {
        const Parcel parcel = side.filled(side.large());
        constexpr int kEach = 5;
        int writes = 0;
        int descriptors = 0;
        const Completion lastWrite;
        const Completion lastDescriptor;
        for (int i = 0; i < kEach; i++) {
          side.pipe->write(parcel.message(), [&, i](const Error& error) {
            EXPECT_ERROR(error, PipeClosedError);
            EXPECT_EQ(writes++, i);
            if (writes == kEach) lastWrite(error);
          });
          side.pipe->readDescriptor([&, i](const Error& error, const Descriptor&) {
            EXPECT_ERROR(error, PipeClosedError);
            EXPECT_EQ(descriptors++, i);
            if (descriptors == kEach) lastDescriptor(error);
          });
        }
        end(side);
        lastWrite.wait();
        lastDescriptor.wait();
        if (side.context) side.context->join();
        EXPECT_EQ(writes, kEach);
        EXPECT_EQ(descriptors, kEach);
      },
      [](Side&) {});
}

TEST_P(Contract, PendingCallbacksFireWhenThePipeIsClosed) {
  expectEachCallbackAfter(GetParam(), [](Side& side) { side.pipe->close(); });
}

TEST_P(Contract, PendingCallbacksFireWhenThePipeIsDestroyed) {
  expectEachCallbackAfter(GetParam(), [](Side& side) { side.pipe.reset(); });
}

TEST_P(Contract, PendingCallbacksFireWhenTheContextIsDestroyed) {
  expectEachCallbackAfter(GetParam(), [](Side& side) { side.context.reset(); });
}

TEST_P(Contract, JoinReturnsOnlyAfterEveryCallbackAndLaterCallsStillCallBack) {
  run(
      [](Side& side) {
        const Parcel parcel = side.filled(side.large());
        const Completion written = side.startWrite(parcel);
        const Completion described = side.startReadDescriptor();
        side.context->join();
        EXPECT_TRUE(written.done());
        EXPECT_TRUE(described.done());

        EXPECT_ERROR(side.startWrite(parcel), PipeClosedError);
        EXPECT_ERROR(side.startReadDescriptor(), PipeClosedError);
        EXPECT_ERROR(side.startRead(parcel), PipeClosedError);
        EXPECT_ERROR(side.pipe->send(parcel.message()), PipeClosedError);
        EXPECT_ERROR(side.context->connect(side.url)->send({}), ContextClosedError);
        side.context->join();
      },
      idle);
}

// Each callback makes the next call, on a pipe that works and then on one that has failed.
TEST_P(Contract, ChainsOfCallbacksDoNotNest) {
  const size_t working = GetParam().scaled(1000);
  const size_t total = 20 * working;
  run(
      [&](Side& side) {
        const Completion last;
        size_t calls = 0;
        bool inside = false;
        std::function<void(const Error&)> next = [&](const Error& error) {
          EXPECT_FALSE(std::exchange(inside, true));
          EXPECT_EQ(static_cast<bool>(error), calls >= working);
          if (++calls == working) side.pipe->close();
          if (calls < total) side.pipe->write({}, next);
          inside = false;
          if (calls == total) last(error);
        };
        side.pipe->write({}, next);
        EXPECT_ERROR(last, PipeClosedError);
        side.context->join();
      },
      [&](Side& side) {
        const Completion last;
        size_t received = 0;
        bool inside = false;
        Pipe::read_descriptor_callback_fn next = [&](const Error& error, const Descriptor&) {
          EXPECT_FALSE(inside);
          if (error) return last(error);
          side.pipe->read({}, [&](const Error& readError) {
            EXPECT_OK(readError);
            EXPECT_FALSE(std::exchange(inside, true));
            received++;
            side.pipe->readDescriptor(next);
            inside = false;
          });
        };
        side.pipe->readDescriptor(next);
        EXPECT_ERROR(last, EOFError);
        side.context->join();
        EXPECT_EQ(received, working);
      });
}

// Blocking callers run the engine too, so the callbacks come on several threads.
TEST_P(Contract, CallbacksOfOneContextNeverOverlap) {
  constexpr size_t kPipes = 3;
  const size_t rounds = GetParam().scaled(60);
  const auto onEachPipe = [](Side& side, const std::function<void(const Side&)>& work) {
    std::vector<Side> sides;
    for (size_t i = 0; i < kPipes; i++) sides.push_back(side.another());
    {
      std::vector<std::jthread> threads;
      for (const Side& each : sides) threads.emplace_back(work, std::cref(each));
    }
    side.line.meet();
  };
  run(
      [&](Side& side) {
        std::atomic<int> running = 0;
        size_t unguarded = 0;
        onEachPipe(side, [&](const Side& each) {
          const Parcel parcel = each.filled(each.small());
          for (size_t round = 0; round < rounds; round++) {
            const Completion written;
            each.pipe->write(parcel.message(), [&, written](const Error& error) {
              EXPECT_EQ(running.fetch_add(1, std::memory_order_relaxed), 0);
              std::this_thread::sleep_for(20us);
              unguarded++;
              running.fetch_sub(1, std::memory_order_relaxed);
              written(error);
            });
            each.recv(each.small(), round);
            EXPECT_OK(written);
          }
        });
        EXPECT_EQ(unguarded, kPipes * rounds);
      },
      [&](Side& side) {
        onEachPipe(side, [&](const Side& each) {
          for (size_t round = 0; round < rounds; round++) {
            each.read(each.small());
            each.write(each.small(), round);
          }
        });
      });
}

TEST_P(Contract, ACallbackMayDestroyItsPipeListenerAndContext) {
  const auto destroyAllIn = [](Side& side, const Completion& done) {
    return [pipe = std::move(side.pipe), listener = std::move(side.listener),
            context = std::move(side.context), done](const Error& error) mutable {
      context->join();
      context.reset();
      listener.reset();
      pipe.reset();
      done(error);
    };
  };
  run(
      [&](Side& side) {
        const Parcel parcel = side.filled(side.large());
        const Completion written;
        Pipe& pipe = *side.pipe;
        pipe.write(parcel.message(), destroyAllIn(side, written));
        EXPECT_OK(written);
      },
      [&](Side& side) {
        const Parcel parcel = side.blank(side.large());
        REQUIRE_OK(side.startReadDescriptor());
        const Completion unanswered = side.startReadDescriptor();
        const Completion read;
        Pipe& pipe = *side.pipe;
        pipe.read(parcel.allocation(), destroyAllIn(side, read));
        EXPECT_OK(read);
        EXPECT_TRUE(parcel.isIntact());
        EXPECT_TRUE(unanswered.wait());
      });
}

}  // namespace
}  // namespace tensorpipe::test
