// What only the fake can show: several GPUs, failing calls, and what the library asks for.
#include <random>
#include <thread>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/gpu/tuning.h>
#include <tests/gpu/fake_runtime.h>
#include <tests/gpu/gpu.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

const Shape kMany{.tensors = std::vector<size_t>(2000, 1500)};

FakeRuntime::Counters& counters() {
  return fakeRuntime().counters;
}

Path between(const std::string& name, int source, int target) {
  Path path = gpuPath(name);
  path.source = &gpuMemory(Allocator::kPlain, source);
  path.target = &gpuMemory(Allocator::kPlain, target);
  return path;
}

std::function<void()> seeing(const std::vector<int>& gpus) {
  return [gpus] { fakeRuntime().options.visible = gpus; };
}

std::function<void()> failing(const std::string& call, size_t successes = 0) {
  return [=] { fakeRuntime().failCall(call, successes); };
}

void writeThrice(Side& side) {
  for (uint64_t seed = 0; seed < 3; seed++) side.write(seed == 1 ? kMany : side.large(), seed);
}

// Reads what writeThrice wrote, and expects `route` to have brought the last message.
Body readThriceBy(const std::string& route, const std::string& whyNotIpc = "") {
  return [=](Side& side) {
    side.read(side.large(), 0);
    side.read(kMany, 1);
    const uint64_t before = receivedBy(side, route);
    side.read(side.large(), 2);
    EXPECT_GE(receivedBy(side, route) - before, side.path.largeBytes);
    EXPECT_TRUE(mentions(routeOf(side.pipe->info(), "cuda_ipc").passedOver, whyNotIpc));
  };
}

// Sends one tensor again and again, with nothing in between.
Body repeat(bool sends, size_t bytes, int times, const Body& then) {
  return [=](Side& side) {
    const Plain tensor(bytes, sends ? 1 : 0);
    const Tensors tensors{{app::wrap(tensor.data.get(), nullptr), bytes}};
    side.line.meet();
    for (int round = 0; round < times; round++) {
      REQUIRE_OK(sends ? startWrite(*side.pipe, tensors) : startRead(*side.pipe, tensors));
    }
    then(side);
    EXPECT_TRUE(tensor.holds(1));
  };
}

TEST(FakeGpu, LinkedGpusUseIpcAndNoOtherGpuIsTouched) {
  runSides(between("shm_ipc", 0, 1), writeThrice, [](Side& side) {
    readThriceBy("ipc")(side);
    EXPECT_EQ(counters().contexts, 0b10U);
  });
}

TEST(FakeGpu, GpusWithoutPeerAccessGoThroughTheHost) {
  runSides(between("shm_ipc", 0, 2), writeThrice, readThriceBy("pinned", "no peer access"));
  runSides(between("uv_ipc", 2, 1), writeThrice, readThriceBy("basic", "no peer access"));
}

TEST(FakeGpu, GpusAreMatchedByIdentityAndNotByIndex) {
  runSides(between("shm_ipc", 0, 1), writeThrice, readThriceBy("ipc"),
           {.beforeFirst = seeing({2}), .beforeSecond = seeing({0, 2})});
}

TEST(FakeGpu, AHiddenGpuIsReadDirectlyOnlyIfThatWorks) {
  runSides(gpuPath("shm_ipc"), writeThrice, readThriceBy("ipc"),
           {.beforeFirst = seeing({0}), .beforeSecond = seeing({1})});
  runSides(gpuPath("shm_ipc"), writeThrice, readThriceBy("pinned", "peer access"),
           {.beforeFirst = seeing({0}), .beforeSecond = seeing({2})});
}

TEST(FakeGpu, AProcessWithoutAGpuReceivesIntoHostMemory) {
  for (const char* name : {"shm_pinned_down", "uv_basic_down"}) {
    runSides(
        gpuPath(name), [](Side& side) { side.write(side.large()); },
        [](Side& side) { side.read(side.large()); }, {.beforeSecond = seeing({})});
  }
}

TEST(FakeGpu, UnequalRuntimesDoNotShareHandles) {
  runSides(gpuPath("shm_ipc"), writeThrice, readThriceBy("pinned", "runtime is 2"),
           {.beforeFirst = [] { fakeRuntime().options.ipcVersion = "2"; }});
}

TEST(FakeGpu, OneProcessCopiesBetweenAnyTwoGpus) {
  for (const int target : {1, 2}) {
    runSides(between("shm_xth", 0, target), writeThrice, [](Side& side) {
      readThriceBy("xth")(side);
      EXPECT_LT(counters().singleCopies, 10U);
    });
  }
}

TEST(FakeGpu, CpuTrafficTouchesNoGpu) {
  Path path = gpuPath("shm_ipc");
  path.source = path.target = &hostMemory();
  const auto untouched = [](void (Side::*move)(const Shape&, uint64_t) const) {
    return [move](Side& side) {
      (side.*move)(side.large(), 0);
      EXPECT_EQ(counters().contexts, 0U);
    };
  };
  runSides(path, untouched(&Side::write), untouched(&Side::read));
}

TEST(FakeGpu, ThousandsOfTensorsTakeOneLaunchAndFewQueries) {
  const Shape model{.tensors = std::vector<size_t>(19'500, 300)};
  runSides(
      gpuPath("shm_ipc"),
      [&](Side& side) {
        const Parcel parcel = side.filled(model);
        counters().inspections = 0;
        REQUIRE_OK(side.startWrite(parcel));
        EXPECT_EQ(counters().launches, 1U);
        EXPECT_EQ(counters().singleCopies, 0U);
        EXPECT_LT(counters().inspections, 10U);
      },
      [&](Side& side) {
        side.read(model);
        EXPECT_EQ(counters().launches, 1U);
        EXPECT_EQ(counters().singleCopies, 0U);
      });
}

TEST(FakeGpu, ARuntimeWithoutBatchesOrDescriptorsStillUsesIpc) {
  const auto older = [] {
    fakeRuntime().options.hasBatches = false;
    fakeRuntime().failCall("createShareable");
  };
  runSides(gpuPath("shm_ipc"), writeThrice, readThriceBy("ipc"),
           {.beforeFirst = older, .beforeSecond = older});
}

TEST(FakeGpu, MemoryThatIsSentAgainIsMappedOnceAndLetGoByItself) {
  const auto allBack = [](Side&) {
    waitUntil("everything is given back",
              [] { return counters().openHandles == 0 && counters().deviceBytes == 0; });
  };
  runSides(gpuPath("shm_ipc"), repeat(true, kMiB, 200, allBack),
           repeat(false, kMiB, 200, [&](Side& side) {
             EXPECT_GE(counters().handlesOpened, 1U);
             EXPECT_LT(counters().handlesOpened, 20U);
             allBack(side);
           }));
}

TEST(FakeGpu, MessagesThatAreReadyTogetherShareALaunch) {
  constexpr size_t kBytes = 100 * kKiB;
  const auto moveAll = [&](Side& side, void* stream, const auto& start) {
    std::vector<Plain> plains;
    std::vector<Completion> moves;
    for (char value = 1; value <= 40; value++) {
      const Plain& plain = plains.emplace_back(kBytes, stream ? 0 : value);
      moves.push_back(start(*side.pipe, Tensors{{app::wrap(plain.data.get(), stream), kBytes}}));
    }
    return std::pair(plains, moves);
  };
  const auto expectAll = [](const auto& all) {
    for (const Completion& moved : all.second) EXPECT_OK(moved);
    char value = 0;
    for (const Plain& plain : all.first) EXPECT_TRUE(plain.holds(++value));
  };
  runSides(
      gpuPath("shm_ipc"), [&](Side& side) { expectAll(moveAll(side, nullptr, startWrite)); },
      [&](Side& side) {
        waitUntil("the kernel may be used", [] { return fakeRuntime().readyForBatches(0); });
        void* stream = app::makeStream();
        Stall stall(stream);
        const auto all = moveAll(side, stream, startRead);
        waitUntil("all are offered",
                  [&] { return side.pipe->info().counters["gpu_mappings"] == 40; });
        stall.release();
        expectAll(all);
        EXPECT_GE(counters().launches, 1U);
      });
}

TEST(FakeGpu, OnlyAGpuThatBothSidesUseIsWokenAhead) {
  for (const int target : {0, 1}) {
    runSides(
        between("shm_ipc", 0, target),
        [](Side& side) {
          for (uint64_t seed = 0; seed < 3; seed++) side.write(kMany, seed);
        },
        [&](Side& side) {
          for (uint64_t seed = 0; seed < 3; seed++) side.read(kMany, seed);
          EXPECT_EQ(counters().nudges > 0, target == 0);
          EXPECT_EQ(counters().contexts, 1U << target);
        });
  }
}

TEST(FakeGpu, NothingIsReleasedWhileAStreamIsStalled) {
  const auto idle = [](Side&) {};
  runSides(gpuPath("uv_ipc"), repeat(true, kMiB, 20, idle), repeat(false, kMiB, 20, [](Side&) {
             {
               const Stall stall(app::makeStream());
               const size_t before = counters().blockingCallsWhileBusy;
               std::this_thread::sleep_for(tuning::kMappingIdleTime + 2 * tuning::kReclaimPatience);
               EXPECT_EQ(counters().blockingCallsWhileBusy, before);
             }
             waitUntil("the mappings are closed", [] { return counters().openHandles == 0; });
           }));
}

TEST(FakeGpu, ASenderThatFreesWhatItSendsIsNotMappedEverMore) {
  constexpr int kTensors = 40;
  const auto idle = [](Side&) {};
  runSides(
      gpuPath("shm_ipc"),
      [&](Side& side) {
        for (int tensor = 0; tensor < kTensors; tensor++)
          repeat(true, kMiB, tuning::kSendsBeforeMapping, idle)(side);
      },
      [&](Side& side) {
        for (int tensor = 0; tensor < kTensors; tensor++) {
          repeat(false, kMiB, tuning::kSendsBeforeMapping, idle)(side);
          EXPECT_LE(counters().openHandles, 2U);
        }
      });
}

TEST(FakeGpu, ANearlyFullGpuStagesInSmallPieces) {
  Path path = gpuPath("shm_ipc");
  path.source = &gpuMemory(Allocator::kVirtual);
  const Shape shape{.tensors = {70 * kMiB + 1}};
  runSides(
      path, [&](Side& side) { side.write(shape); },
      [&](Side& side) {
        side.read(shape);
        EXPECT_EQ(receivedBy(side, "ipc"), shape.tensors[0]);
      },
      {.beforeFirst = [] { fakeRuntime().options.bytesPerDevice = 20 * kMiB; }});
}

// The second message is ready first, and must not take the buffer that the first one needs.
TEST(FakeGpu, OneStagingBufferIsEnoughWhicheverStreamIsReadyFirst) {
  const auto body = [](bool sends) {
    return [sends](Side& side) {
      const Plain first(4 * kMiB, sends ? 1 : 0);
      const Plain second(4 * kMiB, sends ? 2 : 0);
      const auto start = [&](const Plain& tensor, void* stream) {
        const Tensors tensors{{app::wrap(tensor.data.get(), stream), tensor.bytes}};
        return sends ? startWrite(*side.pipe, tensors) : startRead(*side.pipe, tensors);
      };
      void* stream = app::makeStream();
      Stall stall(stream);
      const Completion slow = start(first, stream);
      const Completion quick = start(second, nullptr);
      side.line.meet();
      std::this_thread::sleep_for(30ms);
      stall.release();
      EXPECT_OK(slow);
      EXPECT_OK(quick);
      EXPECT_TRUE(first.holds(1));
      EXPECT_TRUE(second.holds(2));
    };
  };
  for (const char* name : {"shm_pinned", "uv_basic"}) {
    runSides(gpuPath(name), body(true), body(false),
             {.beforeFirst = failing("pin", 1), .beforeSecond = failing("pin", 1)});
  }
}

TEST(FakeGpu, StagingLeavesMostOfTheFreeMemory) {
  Path path = gpuPath("shm_ipc");
  path.source = &gpuMemory(Allocator::kVirtual);
  const Shape shape{.tensors = {100 * kMiB}};
  runSides(
      path,
      [&](Side& side) {
        side.write(shape);
        EXPECT_LE(side.pipe->info().counters["gpu_staging_bytes"], 16 * kMiB);
      },
      [&](Side& side) { side.read(shape); },
      {.beforeFirst = [] { fakeRuntime().options.bytesPerDevice = 64 * kMiB; }});
}

TEST(FakeGpu, JoinDoesNotWaitForAStalledStream) {
  const auto joinStalled = [](Side& side) {
    side.line.meet();
    const Stall stall(app::makeStream());
    side.context->join();
    EXPECT_GT(counters().pinnedBytes, 0U);
  };
  runSides(gpuPath("uv_basic"), repeat(true, 5 * kMiB, 1, joinStalled),
           repeat(false, 5 * kMiB, 1, joinStalled), {.beforeFirst = failing("recordWholeDevice")});
}

TEST(FakeGpu, DescriptorsOfOffersThatAreDroppedAreClosed) {
  const Shape shape{.tensors = {24 * kMiB}};
  const auto stagingDescriptors = [] {
    return std::ranges::count_if(openDescriptors(), [](const auto& entry) {
      return entry.second.find("tp-staging") != std::string::npos;
    });
  };
  Path path = gpuPath("shm_pinned");
  path.source = &hostMemory();
  runSides(
      path, [&](Side& side) { side.write(shape); },
      [&](Side& side) {
        side.read(shape);
        EXPECT_TRUE(mentions(routeOf(side.pipe->info(), "cuda_pinned").passedOver, "pin"));
        waitUntil("they are closed", [&] { return stagingDescriptors() == 0; });
      },
      {.beforeSecond = [] { fakeRuntime().failCall("pin", 0, /*failures=*/1); }});
}

TEST(FakeGpu, JoiningGivesEverythingBack) {
  for (const char* name : {"shm_ipc", "uv_ipc", "shm_pinned", "uv_basic"}) {
    const auto joined = [](Side& side) {
      side.line.meet();
      side.context->join();
      EXPECT_EQ(counters().openHandles + counters().deviceBytes + counters().pinnedBytes, 0U);
    };
    runSides(gpuPath(name), repeat(true, 5 * kMiB, tuning::kSendsBeforeMapping, joined),
             repeat(false, 5 * kMiB, tuning::kSendsBeforeMapping, joined));
  }
}

TEST(FakeGpu, ARouteThatFailsHandsOverToTheNext) {
  const auto readThrice = [](Side& side) {
    for (uint64_t seed = 0; seed < 3; seed++) side.read(seed == 1 ? kMany : side.large(), seed);
  };
  for (const size_t successes : {0, 1}) {
    for (const char* call : {"uuid", "createShareable", "importShareable", "recordWholeDevice"}) {
      SCOPED_TRACE(call);
      runSides(gpuPath("shm_ipc"), writeThrice, readThrice,
               {.beforeFirst = failing(call, successes), .beforeSecond = failing(call, successes)});
    }
    for (const char* call : {"allocate", "exportHandle", "openHandle"}) {
      SCOPED_TRACE(call);
      runSides(gpuPath("uv_ipc"), writeThrice, readThrice,
               {.beforeFirst = failing(call, successes), .beforeSecond = failing(call, successes)});
    }
  }
}

// A channel whose locators are damaged on their way, each in one byte.
class Garbling final : public channel::Channel {
 public:
  explicit Garbling(channel::Host& host)
      : real_(gpu::createIpcChannel(fakeRuntime())->open(host)) {}

  std::string refusal(const channel::Load& load) override { return real_->refusal(load); }
  Error onNote(std::string_view /*bytes*/) override { return {}; }
  bool needsConfirmation(size_t /*bytes*/) const override { return true; }
  void pull(const Chunk&, std::string_view, Done done) override {
    done(makeError<CancelledError>());
  }

  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    real_->withdraw(chunk, std::move(done));
  }

  void expose(const Chunk& chunk, Exposed exposed) override {
    real_->expose(chunk, [this, exposed](const Error& error, std::string locator) {
      if (!error) locator[random_() % locator.size()] = static_cast<char>(random_());
      exposed(error, locator);
    });
  }

 private:
  std::unique_ptr<Channel> real_;
  std::mt19937 random_{1};
};

// The fake aborts on a copy that leaves its allocation.
TEST(FakeGpu, DamagedLocatorsNeverMakeTheReceiverReadOutOfBounds) {
  constexpr int kRounds = 300;
  static bool isSender = false;
  Path path = gpuPath("shm_pinned");
  path.registerBackends = [registerOthers = path.registerBackends](Context& context) {
    registerOthers(context);
    context.registerChannel(2000, "cuda_ipc",
                            isSender ? std::make_shared<channel::PlainContext<Garbling>>("cuda_ipc")
                                     : gpu::createIpcChannel(fakeRuntime()));
  };
  runSides(path, repeat(true, 100 * kKiB, kRounds, [](Side&) {}),
           [](Side& side) {
             const Plain tensor(100 * kKiB, 0);
             side.line.meet();
             for (int round = 0; round < kRounds; round++) {
               EXPECT_OK(startRead(*side.pipe, {{app::wrap(tensor.data.get(), nullptr), 0}}));
             }
             EXPECT_GT(receivedBy(side, "ipc"), 0U);
             EXPECT_GT(receivedBy(side, "pinned"), 0U);
           },
           {.beforeFirst = [] { isSender = true; }});
}

TEST(FakeGpu, AGpuThatFailsEndsThePipeWithTheCause) {
  for (const char* call : {"makeEvent", "record", "query", "makeQueue", "copyEach", "pin"}) {
    SCOPED_TRACE(call);
    runSides(
        gpuPath("shm_pinned"),
        [](Side& side) {
          const Parcel parcel = side.filled(side.large());
          EXPECT_TRUE(side.startWrite(parcel).wait());
        },
        [call](Side& side) {
          const Parcel parcel = side.blank(side.large());
          REQUIRE_OK(side.startReadDescriptor());
          EXPECT_TRUE(mentions(side.startRead(parcel).wait().what(), call));
        },
        {.beforeSecond = failing(call)});
  }
}

}  // namespace
}  // namespace tensorpipe::test
