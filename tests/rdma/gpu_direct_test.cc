// cuda_gdr over the fake GPU runtime, whose memory Soft-RoCE can register.
#include <fcntl.h>

#include <cstring>
#include <future>
#include <thread>

#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/channel/rdma/gpu_direct.h>
#include <tests/contract/contract.h>
#include <tests/gpu/fake_runtime.h>
#include <tests/rdma/bend.h>
#include <tests/rdma/guest.h>

namespace tensorpipe::test {
namespace {

using NicNames = std::optional<std::vector<std::string>>;

class FakeGpuMemory final : public Memory {
 public:
  explicit FakeGpuMemory(int device) : device_(device) {}

  std::shared_ptr<char> allocate(size_t bytes) const override {
    return {fakeRuntime().malloc(device_, bytes), [](char* data) { fakeRuntime().free(data); }};
  }
  Buffer wrap(char* pointer) const override { return FakeBuffer{pointer, stream}; }

  void* stream = nullptr;

 private:
  const int device_;
};

FakeGpuMemory gpu0(0);
FakeGpuMemory gpu1(1);

// From GPU 0 to GPU 1, on a pipe that is on TCP.
Path gdrPath(const NicNames& names = std::vector<std::string>{"rxe0", "rxe1"}) {
  Path path = ibvPath();
  path.name = "uv_cuda_gdr";
  path.url = "uv://127.0.0.1";
  path.transport = "uv";
  path.route = "cuda_gdr";
  path.source = &gpu0;
  path.target = &gpu1;

  path.registerBackends = [names](Context& context) {
    fakeRuntime().options.hostCanTouch = true;
    const auto gdr = channel::rdma::createGpuDirect(fakeRuntime(), names);
    if (!gdr->isViable()) giveUp(gdr->problem());
    context.registerTransport(0, "uv", transport::uv::create());
    context.registerChannel(0, "basic", channel::basic::create());
    context.registerChannel(1, "cuda_basic",
                            gpu::createBasicChannel(fakeRuntime(), channel::basic::create()));
    context.registerChannel(2, "cuda_gdr", gdr);
  };
  return path;
}

INSTANTIATE_TEST_SUITE_P(Gdr, Contract, testing::Values(gdrPath()), pathName);

void expectFallback(const Path& path, const Terms& terms, const std::string& words) {
  exchange(path, "uv", "cuda_basic", terms, [&](const PipeInfo& info) {
    EXPECT_TRUE(mentions(routeOf(info, "cuda_gdr").passedOver, words));
  });
}

TEST(GpuDirect, FindsADeviceByItself) {
  exchange(gdrPath(std::nullopt), "uv", "cuda_gdr");
}

TEST(GpuDirect, EachGpuUsesTheDeviceNamedForIt) {
  const auto expectOnly = [](const char* nic) {
    return [nic] {
      bend(&Verbs::regMr, [nic](auto original, ibv_pd* domain, auto... rest) {
        EXPECT_STREQ(domain->context->device->name, nic);
        return original(domain, rest...);
      });
    };
  };
  runSides(
      gdrPath({{"rxe1", "rxe0"}}), [](Side& side) { side.write(side.large()); },
      [](Side& side) {
        side.read(side.large());
        EXPECT_GE(routeOf(side.pipe->info(), "cuda_gdr").received.bytes, side.path.largeBytes);
        EXPECT_EQ(fakeRuntime().counters.contexts, 1U << 1);
      },
      {.beforeFirst = expectOnly("rxe1"), .beforeSecond = expectOnly("rxe0")});
}

TEST(GpuDirect, AGpuWithNoDeviceOrAWrongOneFallsBack) {
  expectFallback(gdrPath({{"rxe0"}}), {}, "names no device");
  expectFallback(gdrPath({{"mlx5_7", "rxe1"}}), {}, "mlx5_7: there is no such device");
}

TEST(GpuDirect, WithNoWayToRegisterItFallsBack) {
  const auto loseModule = [] {
    bend(&Verbs::regMr, [](auto original, auto* domain, void* data, auto... rest) -> ibv_mr* {
      gpu::Memory memory;
      if (fakeRuntime().inspect(data, memory)) return original(domain, data, rest...);
      errno = EFAULT;
      return nullptr;
    });
  };
  expectFallback(gdrPath(), {.beforeFirst = loseModule}, "peer memory module");
}

TEST(GpuDirect, ADeviceThatLosesTransfersIsNeverTrusted) {
  const auto loseBytes = [] {
    bend(&Verbs::postSend, [](auto original, ibv_qp* pair, ibv_send_wr* work, auto** refused) {
      work->sg_list->length /= 2;
      return original(pair, work, refused);
    });
  };
  expectFallback(gdrPath(), {.beforeSecond = loseBytes}, "changed its bytes");
}

// Soft-RoCE takes no dma-buf, so the call is checked and then served as ordinary memory.
TEST(GpuDirect, DmaBufComesFirst) {
  const auto takeDmaBufOnly = [] {
    REQUIRE_OK(transport::ibv::loadVerbs());
    bend(&Verbs::regDmabufMr, [plain = transport::ibv::verbs().regMr](
                                  auto, ibv_pd* domain, uint64_t offset, size_t length,
                                  uint64_t address, int fd, int access) {
      EXPECT_EQ(offset, address % 4096);
      EXPECT_NE(fcntl(fd, F_GETFD), -1);
      return plain(domain, reinterpret_cast<void*>(address), length, access);
    });
    bend(&Verbs::regMr, [](auto original, auto* domain, void* data, auto... rest) {
      gpu::Memory memory;
      EXPECT_TRUE(fakeRuntime().inspect(data, memory)) << "GPU memory went the other way";
      return original(domain, data, rest...);
    });
  };
  exchange(gdrPath(), "uv", "cuda_gdr", onBothSides(takeDmaBufOnly));
}

// Work that is still on each side's stream writes to its buffer.
TEST(GpuDirect, TransfersComeAfterTheWorkOnBothStreams) {
  const size_t bytes = gdrPath().largeBytes;
  const auto body = [bytes](Side& side) {
    const bool writes = !side.listener;
    const int device = writes ? 0 : 1;
    writes ? side.write(side.large()) : side.read(side.large());
    const auto data = FakeGpuMemory(device).allocate(bytes);
    void* stream = fakeRuntime().makeStream(device);
    std::promise<void> go;
    fakeRuntime().enqueue(stream, [&] {
      go.get_future().wait();
      std::memset(data.get(), writes ? 'w' : 'r', bytes);
    });
    Message message{.tensors = {{.buffer = FakeBuffer{data.get(), stream}, .length = bytes}}};
    Operation operation =
        writes ? side.pipe->startSend(message) : side.pipe->startRecvInto(message);
    side.line.meet();
    std::this_thread::sleep_for(writes ? 500ms : 1000ms);
    EXPECT_FALSE(operation.done());
    go.set_value();
    EXPECT_OK(operation.wait(patience()));
    EXPECT_TRUE(std::string_view(data.get(), bytes) == std::string(bytes, 'w'));
    EXPECT_EQ(routeOf(side.pipe->info(), "cuda_gdr").passedOver, "");
  };
  runSides(gdrPath(), body, body);
}

}  // namespace
}  // namespace tensorpipe::test
