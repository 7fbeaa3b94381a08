// What a sender does before the receiver has asked, on the guess that a message is like the last.
// The guess is made at once only in a callback or a blocking call, so the tests send from those.
#include <tensorpipe/gpu/tuning.h>
#include <tests/gpu/gpu.h>

namespace tensorpipe::test {
namespace {

constexpr size_t kPackedBytes = 200'000;
const Shape kPacked{.tensors = std::vector<size_t>(50, kPackedBytes / 50)};

uint64_t packedBytes(const Side& side) {
  return side.pipe->info().counters["gpu_packed_bytes"];
}

TEST(Gpu, AMessageLikeTheLastIsPackedBeforeItIsRead) {
  runSides(
      gpuPath("shm_ipc"),
      [](Side& side) {
        const Parcel first = side.filled(kPacked, 0);
        const Parcel second = side.filled(kPacked, 1);
        const Completion written;
        side.pipe->write(first.message(),
                         [&](const Error&) { side.pipe->write(second.message(), written); });
        waitUntil("both are packed", [&] { return packedBytes(side) == 2 * kPackedBytes; });
        EXPECT_FALSE(written.done());
        EXPECT_TRUE(mentions(side.pipe->info().toString(), "the peer to call read"));
        side.line.meet();
        REQUIRE_OK(written);
        EXPECT_EQ(packedBytes(side), 2 * kPackedBytes);
      },
      [](Side& side) {
        side.read(kPacked, 0);
        side.line.meet();
        side.read(kPacked, 1);
      });
}

TEST(Gpu, AVeryLargeMessageIsPackedOnlyOnceItIsRead) {
  constexpr size_t kBytes = tuning::kLargestGuessedPack + kMiB;
  runSides(
      gpuPath("shm_ipc"),
      [&](Side& side) {
        const Plain tensor(kBytes, 1, gpuMemory(Allocator::kStreamOrdered));
        side.write(kPacked);
        const Outcome sent =
            side.pipe->send(messageOf({{app::wrap(tensor.data.get(), nullptr), kBytes}}), 50ms);
        EXPECT_EQ(packedBytes(side), kPackedBytes);
        side.line.meet();
        REQUIRE_OK(sent.pending.wait(patience()));
      },
      [&](Side& side) {
        const Plain tensor(kBytes, 0);
        side.read(kPacked);
        side.line.meet();
        REQUIRE_OK(startRead(*side.pipe, {{app::wrap(tensor.data.get(), nullptr), kBytes}}));
        EXPECT_TRUE(tensor.holds(1));
      });
}

TEST(Gpu, AWrongGuessCostsNoByte) {
  // For each message, which of its two tensors land in host memory.
  const std::vector<unsigned> onHost{0, 3, 0, 1, 0, 0, 2, 2, 0, 0};
  for (const size_t bytes : {size_t{100}, 40 * kKiB, 3 * kMiB}) {
    const auto forEachMessage = [&](bool sends) {
      return [&, sends](Side& side) {
        for (size_t round = 0; round < onHost.size(); round++) {
          const auto value = [&](size_t index) { return static_cast<char>(1 + 2 * round + index); };
          std::vector<Plain> plains;
          Tensors tensors;
          for (size_t index = 0; index < 2; index++) {
            const bool host = !sends && (onHost[round] >> index & 1) != 0;
            const Memory& memory = host ? hostMemory() : gpuMemory();
            const Plain& plain = plains.emplace_back(bytes, sends ? value(index) : 0, memory);
            tensors.emplace_back(memory.wrap(plain.data.get()), bytes);
          }
          REQUIRE_OK(sends ? side.pipe->send(messageOf(tensors), patience()).error
                           : startRead(*side.pipe, tensors).wait());
          for (size_t index = 0; index < 2; index++) EXPECT_TRUE(plains[index].holds(value(index)));
        }
      };
    };
    runSides(gpuPath("shm_ipc"), forEachMessage(true), forEachMessage(false));
  }
}

TEST(Gpu, AGuessWaitsForTheStreamAndEndsWithThePipe) {
  for (const bool closes : {false, true}) {
    constexpr size_t kBytes = 100 * kKiB;
    runSides(
        gpuPath("shm_ipc"),
        [&](Side& side) {
          void* stream = app::makeStream();
          const Plain tensor(kBytes, 1);
          const Tensors tensors{{app::wrap(tensor.data.get(), stream), kBytes}};
          app::setOn(stream, tensor.data.get(), 1, kBytes);
          REQUIRE_OK(startWrite(*side.pipe, tensors));
          Stall stall(stream);
          app::setOn(stream, tensor.data.get(), 2, kBytes);
          const Outcome sent = side.pipe->send(messageOf(tensors), 50ms);
          if (closes) {
            side.pipe->close();
            EXPECT_ERROR(sent.pending.wait(patience()), PipeClosedError);
          }
          stall.release();
          side.line.meet();
          if (closes) return;
          EXPECT_OK(sent.pending.wait(patience()));
        },
        [&](Side& side) {
          const Plain tensor(kBytes, 0);
          const Tensors tensors{{app::wrap(tensor.data.get(), nullptr), kBytes}};
          REQUIRE_OK(startRead(*side.pipe, tensors));
          side.line.meet();
          if (closes) return;
          REQUIRE_OK(startRead(*side.pipe, tensors));
          EXPECT_TRUE(tensor.holds(2));
        });
  }
}

}  // namespace
}  // namespace tensorpipe::test
