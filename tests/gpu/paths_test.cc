// What must hold on every GPU path, for the fake and for real GPUs.
#include <unistd.h>

#include <csignal>
#include <random>
#include <thread>

#include <tensorpipe/gpu/tuning.h>
#include <tests/contract/contract.h>
#include <tests/gpu/gpu.h>

namespace tensorpipe::test {

// Each channel, and each end of the host routes in both kinds of memory.
INSTANTIATE_TEST_SUITE_P(Gpu, Contract,
                         testing::Values(gpuPath("shm_ipc"), gpuPath("uv_ipc"), gpuPath("shm_xth"),
                                         gpuPath("shm_pinned_down"), gpuPath("shm_pinned_up"),
                                         gpuPath("uv_basic"), gpuPath("uv_basic_over_mpt")),
                         pathName);

namespace {

using app::wrap;

// Long enough for a copy that did not wait to happen.
constexpr auto kPause = 60ms;
// Small enough for a locator, packed, and mapped.
const size_t kSizes[] = {100, 300 * kKiB + 1, 3 * kMiB + 1, 3 * kMiB + 1};

bool onGpu(const Memory* memory) {
  return memory != &hostMemory();
}

Tensors whole(const Plain& plain, void* stream = nullptr) {
  char* data = plain.data.get();
  return {{onGpu(&plain.memory) ? wrap(data, stream) : plain.memory.wrap(data), plain.bytes}};
}

class GpuPath : public Contract {};
class FromGpu : public Contract {};
class ToGpu : public Contract {};

std::vector<Path> pathsWith(const Memory* Path::*end) {
  std::vector<Path> paths = gpuPaths();
  std::erase_if(paths, [&](const Path& path) { return !onGpu(path.*end); });
  return paths;
}

INSTANTIATE_TEST_SUITE_P(Gpu, GpuPath, testing::ValuesIn(gpuPaths()), pathName);
INSTANTIATE_TEST_SUITE_P(Gpu, FromGpu, testing::ValuesIn(pathsWith(&Path::source)), pathName);
INSTANTIATE_TEST_SUITE_P(Gpu, ToGpu, testing::ValuesIn(pathsWith(&Path::target)), pathName);

TEST_P(FromGpu, AWriteComesAfterTheWorkOnEachOfItsStreams) {
  run(
      [](Side& side) {
        void* quick = app::makeStream();
        void* slow = app::makeStream();
        for (const size_t size : kSizes) {
          const Plain first(size, 1);
          const Plain second(size, 1);
          Completion written = [&] {
            const Stall stall(slow);
            app::setOn(quick, first.data.get(), 2, size);
            app::setOn(slow, second.data.get(), 3, size);
            Completion started =
                startWrite(*side.pipe, {whole(first, quick)[0], whole(second, slow)[0]});
            std::this_thread::sleep_for(kPause);
            EXPECT_FALSE(started.done());
            return started;
          }();
          EXPECT_OK(written);
        }
      },
      [](Side& side) {
        std::vector<Plain> tensors;
        for (const size_t size : kSizes) tensors.emplace_back(size, 0, *side.path.target);
        for (const size_t size : kSizes) tensors.emplace_back(size, 0, *side.path.target);
        for (size_t index = 0; index < std::size(kSizes); index++) {
          const Plain& first = tensors[index];
          const Plain& second = tensors[index + std::size(kSizes)];
          EXPECT_OK(startRead(*side.pipe, {whole(first)[0], whole(second)[0]}));
          EXPECT_TRUE(first.holds(2));
          EXPECT_TRUE(second.holds(3));
        }
      });
}

TEST_P(ToGpu, AReadComesAfterTheWorkOnItsStream) {
  run(
      [](Side& side) {
        for (const size_t size : kSizes) {
          const Plain tensor(size, 7, *side.path.source);
          EXPECT_OK(startWrite(*side.pipe, whole(tensor)));
          side.line.meet();
        }
      },
      [](Side& side) {
        void* stream = app::makeStream();
        for (const size_t size : kSizes) {
          const Plain tensor(size, 1);
          const Plain earlier(size, 0);
          Stall stall(stream);
          app::copyOn(stream, earlier.data.get(), tensor.data.get(), size);
          const Completion read = startRead(*side.pipe, whole(tensor, stream));
          std::this_thread::sleep_for(kPause);
          EXPECT_FALSE(read.done());
          stall.release();
          EXPECT_OK(read);
          EXPECT_TRUE(tensor.holds(7));
          EXPECT_TRUE(earlier.holds(1));
          side.line.meet();
        }
      });
}

TEST_P(FromGpu, AWriteDoesNotWaitForLaterWorkOnItsStream) {
  run(
      [](Side& side) {
        void* stream = app::makeStream();
        const Plain tensor(side.path.largeBytes, 5);
        const Completion written = startWrite(*side.pipe, whole(tensor, stream));
        const Stall stall(stream);
        side.line.meet();
        EXPECT_OK(written);
      },
      [](Side& side) {
        const Plain tensor(side.path.largeBytes, 0, *side.path.target);
        side.line.meet();
        EXPECT_OK(startRead(*side.pipe, whole(tensor)));
        EXPECT_TRUE(tensor.holds(5));
      });
}

// The stall outlasts the mappings and buffers of the first messages, whose release would wait for
// it. The batch kernel's first use falls into it too.
TEST_P(GpuPath, AStalledStreamHoldsUpNoOtherPipe) {
  const auto body = [](bool sends) {
    return [sends](Side& side) {
      const Memory& memory = sends ? *side.path.source : *side.path.target;
      const auto start = [sends](Pipe& pipe, const Tensors& tensors) {
        return sends ? startWrite(pipe, tensors) : startRead(pipe, tensors);
      };
      const Side other = side.another();
      const Plain large(side.path.largeBytes, sends ? 4 : 0, memory);
      const Plain stuck(side.path.largeBytes, sends ? 6 : 0, memory);
      const Plain small(64 * kKiB, sends ? 8 : 0, memory);
      Tensors pieces;
      for (size_t at = 0; at < small.bytes; at += kKiB) {
        pieces.emplace_back(memory.wrap(small.data.get() + at), kKiB);
      }
      for (int round = 0; round < 3; round++) EXPECT_OK(start(*other.pipe, whole(large)));

      void* stream = app::makeStream();
      side.line.meet();
      Stall stall(stream);
      side.line.meet();
      const Completion held = start(*side.pipe, whole(stuck, stream));
      for (int round = 0; round < 6; round++) {
        std::this_thread::sleep_for(100ms);
        EXPECT_OK(start(*other.pipe, pieces));
      }
      EXPECT_TRUE(small.holds(8));
      EXPECT_FALSE(held.done());
      side.line.meet();
      stall.release();
      EXPECT_OK(held);
      EXPECT_TRUE(stuck.holds(6));
    };
  };
  run(body(true), body(false));
}

TEST_P(GpuPath, ClosingDoesNotWaitForAStalledStream) {
  const auto body = [](bool sends) {
    return [sends](Side& side) {
      const Plain tensor(side.path.largeBytes, 1, sends ? *side.path.source : *side.path.target);
      void* stream = app::makeStream();
      side.line.meet();
      const Stall stall(stream);
      const Completion started = sends ? startWrite(*side.pipe, whole(tensor, stream))
                                       : startRead(*side.pipe, whole(tensor, stream));
      side.line.meet();
      side.pipe->close();
      EXPECT_TRUE(started.wait());
      side.line.meet();
    };
  };
  run(body(true), body(false));
}

TEST_P(GpuPath, ASmallWriteSucceedsThoughItsReaderClosesAtOnce) {
  const Shape shape{.tensors = {100}};
  runSides(
      GetParam(), [&](Side& side) { side.write(shape); },
      [&](Side& side) {
        const Parcel parcel = side.blank(shape);
        REQUIRE_OK(side.startReadDescriptor());
        const Completion read;
        side.pipe->read(parcel.allocation(), [&](const Error& error) {
          side.pipe->close();
          read(error);
        });
        REQUIRE_OK(read);
        EXPECT_TRUE(parcel.isIntact());
      });
}

TEST_P(GpuPath, EveryKindOfMemoryArrives) {
  const Shape shape{.tensors = {1, 70'001, 3 * kMiB + 5, 13, 4097, 0, 511, 9001}};
  std::vector kinds{Allocator::kPlain, Allocator::kStreamOrdered, Allocator::kPinned,
                    Allocator::kManaged};
  if (app::deviceType() == kCudaDeviceType) kinds.push_back(Allocator::kVirtual);
  const auto inKind = [](const Memory* end, Allocator kind) {
    return onGpu(end) ? &gpuMemory(kind) : end;
  };
  const auto forEachKind = [&](void (Side::*move)(const Shape&, uint64_t) const) {
    return [&, move](Side& side) {
      for (const Allocator kind : kinds) {
        Path path = side.path;
        path.source = inKind(path.source, kind);
        path.target = inKind(path.target, kind);
        const Side typed{.path = path, .line = side.line, .pipe = side.pipe};
        (typed.*move)(shape, static_cast<uint64_t>(kind));
        (typed.*move)(side.small(), static_cast<uint64_t>(kind));
      }
      const PipeInfo::Route route = routeOf(side.pipe->info(), side.path.route);
      EXPECT_GE(route.sent.bytes + route.received.bytes, kinds.size() * 3 * kMiB);
    };
  };
  run(forEachKind(&Side::write), forEachKind(&Side::read));
}

TEST_P(GpuPath, ScatteredBlocksLandInTheirPlaces) {
  static constexpr size_t kBlock = 4 * kKiB;
  static constexpr size_t kBlocks = 2360;
  const auto scattered = [](const Plain& cache, unsigned seed) {
    std::vector<size_t> places(cache.bytes / kBlock);
    std::iota(places.begin(), places.end(), 0);
    std::shuffle(places.begin(), places.end(), std::mt19937(seed));
    Tensors blocks;
    for (size_t index = 0; index < kBlocks; index++) {
      blocks.emplace_back(cache.memory.wrap(cache.data.get() + places[index] * kBlock), kBlock);
    }
    return blocks;
  };
  const auto image = [](const Plain& cache, const Tensors& blocks) {
    std::string bytes(cache.bytes, '\0');
    for (size_t index = 0; index < blocks.size(); index++) {
      const char* block = static_cast<char*>(blocks[index].first.deviceMemory().ptr);
      std::memset(&bytes[static_cast<size_t>(block - cache.data.get())],
                  static_cast<int>(1 + index % 251), kBlock);
    }
    return bytes;
  };
  run(
      [&](Side& side) {
        const Plain cache(2 * kBlocks * kBlock, 0, *side.path.source);
        const Tensors blocks = scattered(cache, 1);
        cache.memory.copyIn(cache.data.get(), image(cache, blocks).data(), cache.bytes);
        for (int round = 0; round < 3; round++) EXPECT_OK(startWrite(*side.pipe, blocks));
      },
      [&](Side& side) {
        std::vector<Plain> caches;
        std::vector<Tensors> blocks;
        for (unsigned round = 0; round < 3; round++) {
          caches.emplace_back(2 * kBlocks * kBlock, 0, *side.path.target);
          blocks.push_back(scattered(caches.back(), 2 + round));
        }
        for (const Tensors& tensors : blocks) EXPECT_OK(startRead(*side.pipe, tensors));
        for (size_t round = 0; round < 3; round++) {
          const Plain& cache = caches[round];
          std::string found(cache.bytes, '\0');
          cache.memory.copyOut(found.data(), cache.data.get(), cache.bytes);
          EXPECT_TRUE(found == image(cache, blocks[round]));
        }
      });
}

TEST(Gpu, OneMessageMixesEveryPairOfPlaces) {
  for (const char* name : {"shm_ipc", "shm_xth", "uv_basic"}) {
    const auto body = [](bool sends) {
      return [sends](Side& side) {
        std::vector<Plain> plains;
        Tensors tensors;
        for (const size_t size : {size_t{9}, kMiB + 3}) {
          for (const int pair : {0, 1, 2, 3}) {
            const bool gpu = (pair & (sends ? 1 : 2)) != 0;
            plains.emplace_back(size, sends ? 1 + plains.size() : 0,
                                gpu ? gpuMemory() : hostMemory());
            tensors.push_back(whole(plains.back(), app::makeStream())[0]);
          }
        }
        EXPECT_OK(sends ? startWrite(*side.pipe, tensors) : startRead(*side.pipe, tensors));
        char value = 0;
        for (const Plain& plain : plains) EXPECT_TRUE(plain.holds(++value));
      };
    };
    runSides(gpuPath(name), body(true), body(false));
  }
}

TEST(Gpu, HostMemoryInAGpuBufferIsRefusedByName) {
  runSides(
      gpuPath("shm_ipc"),
      [](Side& side) {
        const Plain real(kMiB, 1);
        std::string host(kMiB, 'x');
        EXPECT_ERROR(startWrite(*side.pipe, {{wrap(host.data(), nullptr), kMiB}}), LogicError,
                     "is not " + app::deviceType() + " memory");
        EXPECT_TRUE(real.holds(1));
      },
      [](Side&) {});
}

TEST(Gpu, ATensorThatOverrunsItsAllocationIsRefused) {
  runSides(
      gpuPath("shm_ipc"),
      [](Side& side) {
        const Plain tensor(4 * kMiB, 1);
        EXPECT_ERROR(startWrite(*side.pipe, {{wrap(tensor.data.get() + 1, nullptr), 4 * kMiB}}),
                     LogicError, "allocation");
      },
      [](Side&) {});
}

TEST(Gpu, AReadIntoATooSmallAllocationIsRefusedAndTheGpuStillWorks) {
  runSides(
      gpuPath("shm_ipc"),
      [](Side& side) {
        const Plain tensor(8 * kMiB, 1);
        EXPECT_TRUE(startWrite(*side.pipe, whole(tensor)).wait());
      },
      [](Side& side) {
        const Plain tensor(4 * kMiB, 2);
        EXPECT_ERROR(startRead(*side.pipe, whole(tensor)), LogicError, "allocation");
        side.pipe->close();
        EXPECT_TRUE(tensor.holds(2));
      });
}

// Each tensor is sent until the peer maps it, and then freed. The next often has its address.
TEST(Gpu, ANewTensorAtAFreedAddressArrivesWithItsOwnBytes) {
  constexpr size_t kSize = 8 * kMiB;
  constexpr size_t kRounds = tuning::kSendsBeforeMapping + 1;
  for (const char* name : {"shm_ipc", "uv_ipc"}) {
    runSides(
        gpuPath(name),
        [](Side& side) {
          for (char value = 1; value < 6; value++) {
            const Plain tensor(kSize, value);
            for (size_t round = 0; round < kRounds; round++)
              EXPECT_OK(startWrite(*side.pipe, whole(tensor)));
            side.line.meet();
          }
        },
        [](Side& side) {
          const Plain tensor(kSize, 0);
          for (char value = 1; value < 6; value++) {
            for (size_t round = 0; round < kRounds; round++)
              EXPECT_OK(startRead(*side.pipe, whole(tensor)));
            side.line.meet();
            EXPECT_TRUE(tensor.holds(value));
          }
          EXPECT_EQ(receivedBy(side, "ipc"), 5 * kRounds * kSize);
        });
  }
}

TEST(Gpu, TheSurvivorsGpuWorksAfterThePeerIsKilledMidStream) {
  for (const bool survivorSends : {true, false}) {
    const auto pump = [](Side& side, bool sends, const Plain& tensor) {
      if (sends) return startWrite(*side.pipe, whole(tensor)).wait();
      const Completion described = side.startReadDescriptor();
      if (Error error = described.wait()) return error;
      const Completion read;
      side.pipe->read({.tensors = {{whole(tensor)[0].first}}}, read);
      return read.wait();
    };
    runSides(
        gpuPath("shm_ipc"),
        [&](Side& side) {
          const Plain tensor(32 * kMiB, survivorSends ? 3 : 0);
          for (int round = 0; round < 4; round++) REQUIRE_OK(pump(side, survivorSends, tensor));
          std::thread killer([&] { kill(side.peerPid, SIGKILL); });
          Error error;
          while (!error) error = pump(side, survivorSends, tensor);
          killer.join();
          EXPECT_ERROR(error, PeerLostError);
          side.context->join();
          void* stream = app::makeStream();
          app::setOn(stream, tensor.data.get(), 9, tensor.bytes);
          app::synchronize(stream);
          EXPECT_TRUE(tensor.holds(9));
        },
        [&](Side& side) {
          const Plain tensor(32 * kMiB, survivorSends ? 0 : 3);
          while (true) REQUIRE_OK(pump(side, !survivorSends, tensor));
        },
        {.kills = true});
  }
}

}  // namespace
}  // namespace tensorpipe::test
