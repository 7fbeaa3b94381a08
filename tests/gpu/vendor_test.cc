// What needs the real runtime, with or without a GPU. Compiled for CUDA and for HIP.
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <thread>

#include <tensorpipe/gpu/vendor/vendor.h>
#include <tests/gpu/gpu.h>

#ifdef TP_FOR_HIP
#include <tensorpipe/tensorpipe_hip.h>
#else
#include <tensorpipe/tensorpipe_cuda.h>
#endif

namespace tensorpipe::test {
namespace {

using gpu::TP_GPU_VENDOR::NativeStream;

// makeContext's backends, with host tensors.
void exchangeOnTheHost() {
  const auto server = makeContext();
  const auto client = makeContext();
  const auto listener = server->listen({"uv://127.0.0.1:0"});
  const Completion accepted;
  listener->accept(accepted);
  const auto pipe = client->connect(listener->url("uv"));
  const Plain sent(3 * kMiB, 1, hostMemory());
  const Plain received(3 * kMiB, 0, hostMemory());
  const Completion written = startWrite(*pipe, {{CpuBuffer{sent.data.get()}, sent.bytes}});
  const auto other = accepted.takePipe();
  EXPECT_OK(startRead(*other, {{CpuBuffer{received.data.get()}, received.bytes}}));
  EXPECT_OK(written);
  EXPECT_TRUE(received.holds(1));
}

TEST(AnyMachine, WithoutAGpuTheChannelsStepAsideAndSayWhy) {
  runInProcess([] {
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}) setenv(name, "", 1);
    const auto xth = channel::TP_GPU(_xth)::create();
    EXPECT_FALSE(xth->isViable());
    EXPECT_TRUE(
        mentions(xth->problem(), app::runtime().hasDriver() ? "VISIBLE_DEVICES" : "driver"));
    EXPECT_EQ(channel::TP_GPU(_basic)::create(channel::basic::create())->isViable(),
              app::runtime().hasDriver());
    EXPECT_FALSE(channel::TP_GPU(_basic)::create(nullptr)->isViable());

    const std::vector<BackendInfo> backends = makeContext()->backends();
    const auto found = std::ranges::find(backends, xth->kind(), &BackendInfo::name);
    ASSERT_NE(found, backends.end());
    EXPECT_EQ(found->problem, xth->problem());
    exchangeOnTheHost();

    char host = 0;
    gpu::Memory memory;
    EXPECT_EQ(app::wrap(&host, nullptr).device(), Device(app::deviceType(), 0));
    EXPECT_ERROR(app::runtime().inspect(&host, memory), LogicError, xth->problem());
  });
}

TEST(AnyMachine, ACpuOnlyJobOpensNoGpu) {
  runInProcess([] {
    exchangeOnTheHost();
    std::ifstream maps("/proc/self/maps");
    for (std::string line; std::getline(maps, line);) {
      EXPECT_EQ(line.find("/dev/nvidia"), std::string::npos) << line;
      EXPECT_EQ(line.find("/dev/kfd"), std::string::npos) << line;
    }
  });
}

// It reads the device's free memory, so other users of the GPU would disturb it.
TEST(Runtime, Alone_FreedMemoryReturnsWithinASecond) {
  static constexpr size_t kSize = 512 * kMiB;
  for (const char* name : {"shm_ipc", "uv_ipc"}) {
    for (const Allocator allocator : {Allocator::kPlain, Allocator::kStreamOrdered}) {
      runSides(
          gpuPath(name),
          [allocator](Side& side) {
            side.write(side.large());
            side.line.meet();
            const size_t before = app::runtime().freeMemory(0);
            {
              const auto memory = app::allocate(kSize, allocator);
              EXPECT_OK(startWrite(*side.pipe, {{app::wrap(memory.get(), nullptr), kSize}}));
            }
            EXPECT_OK(app::runtime().synchronizeDevice(0));
            std::this_thread::sleep_for(1s);
            EXPECT_GT(app::runtime().freeMemory(0) + kSize / 8, before);
            side.line.meet();
          },
          [](Side& side) {
            const auto memory = app::allocate(kSize);
            side.read(side.large());
            side.line.meet();
            EXPECT_OK(startRead(*side.pipe, {{app::wrap(memory.get(), nullptr), kSize}}));
            EXPECT_GE(receivedBy(side, "ipc"), kSize);
            side.line.meet();
          });
    }
  }
}

TEST(Runtime, AStreamUnderCaptureIsRefusedAndItsGraphSurvives) {
  runSides(
      gpuPath("shm_ipc"),
      [](Side& side) {
        const Plain tensor(kMiB, 1);
        const auto stream = static_cast<NativeStream>(app::makeStream());
        ASSERT_EQ(TP_GPU(StreamBeginCapture)(stream, TP_GPU(StreamCaptureModeGlobal)), 0);
        EXPECT_ERROR(startWrite(*side.pipe, {{app::wrap(tensor.data.get(), stream), kMiB}}),
                     LogicError, "captured");
        TP_GPU(Graph_t) graph = nullptr;
        EXPECT_EQ(TP_GPU(StreamEndCapture)(stream, &graph), 0);
      },
      [](Side&) {});
}

}  // namespace
}  // namespace tensorpipe::test

// Without a GPU, one line says so in place of hundreds of skipped cases. A child looks, as this
// process must stay able to fork.
int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const pid_t child = fork();
  if (child == 0) _exit(tensorpipe::test::app::runtime().deviceCount() > 0 ? 0 : 1);
  int status = 0;
  if (waitpid(child, &status, 0) == child && status != 0) {
    std::puts("Skipping the cases that need a GPU: this machine has none for " TP_GPU_PREFIX ".");
    testing::GTEST_FLAG(filter) = "AnyMachine.*";
  }
  return RUN_ALL_TESTS();
}
