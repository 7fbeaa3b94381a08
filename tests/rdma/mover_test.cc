// What is registered, for how long, and what the peer can reach.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include <tests/rdma/bend.h>
#include <tests/rdma/guest.h>

namespace tensorpipe::test {
namespace {

using channel::rdma::RegisteredMemory;

RegisteredMemory keep(const Parcel& parcel) {
  const auto& tensor = parcel.message().tensors[0];
  return {tensor.buffer.unwrap<CpuBuffer>().ptr, tensor.length};
}

void receiveInto(const Side& side, const Parcel& parcel) {
  parcel.scribble();
  REQUIRE_OK(side.startReadDescriptor());
  REQUIRE_OK(side.startRead(parcel));
  EXPECT_TRUE(parcel.isIntact());
}

uint64_t counterOf(const Side& side, const std::string& name) {
  return side.pipe->info().counters[name];
}

TEST(Mover, LargeTensorsAreNeverStagedAndReadsAreBatched) {
  static std::atomic<size_t> longestBatch{0};
  const auto watchBatches = [] {
    bend(&Verbs::postSend, [](auto original, ibv_qp* pair, ibv_send_wr* first, auto** refused) {
      size_t reads = 0;
      for (auto* work = first; work; work = work->next) reads += work->opcode == IBV_WR_RDMA_READ;
      longestBatch = std::max(longestBatch.load(), reads);
      return original(pair, first, refused);
    });
  };
  const Shape shape{.tensors = std::vector<size_t>(40, 100'001)};
  runSides(
      ibvPath(), [&](Side& side) { side.write(shape); },
      [&](Side& side) {
        side.read(shape);
        EXPECT_EQ(counterOf(side, "rdma_read_bytes"), 40 * 100'001U);
        EXPECT_LT(counterOf(side, "ibv_staged_bytes"), 8 * kKiB);
        EXPECT_GE(longestBatch, 5U);
      },
      {.beforeSecond = watchBatches});
}

TEST(Mover, ReadOnlyMemoryIsSent) {
  const size_t bytes = ibvPath().largeBytes;
  runSides(
      ibvPath(),
      [&](Side& side) {
        void* zeros = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        const RegisteredMemory registered(zeros, bytes);
        for (int round = 0; round < 2; round++) {
          EXPECT_OK(side.pipe->send({.tensors = {{.buffer = CpuBuffer{zeros}, .length = bytes}}}));
        }
      },
      [&](Side& side) {
        for (int round = 0; round < 2; round++) {
          std::string target(bytes, 'x');
          Message message{.tensors = {{.buffer = CpuBuffer{target.data()}, .length = bytes}}};
          EXPECT_OK(side.pipe->recvInto(message));
          EXPECT_TRUE(target == std::string(bytes, '\0'));
        }
        EXPECT_EQ(counterOf(side, "rdma_read_bytes"), 2 * bytes);
      });
}

TEST(Mover, RegisteredMemoryIsRegisteredOnceAndReleasedWithItsPromise) {
  static const std::atomic<int>* live;
  const auto body = [](Side& side) {
    const bool writes = !side.listener;
    const Parcel parcel = writes ? side.filled(side.large()) : side.blank(side.large());
    const auto move = [&] {
      if (writes) REQUIRE_OK(side.startWrite(parcel));
      if (!writes) receiveInto(side, parcel);
      return counterOf(side, "rdma_registrations");
    };
    const uint64_t plain = move();
    const int objects = *live;
    {
      const RegisteredMemory registered = keep(parcel);
      EXPECT_EQ(move(), plain + 1);
      EXPECT_EQ(move(), plain + 1);
      EXPECT_EQ(*live, objects + 1);
    }
    EXPECT_EQ(*live, objects);
    EXPECT_EQ(move(), 2 * plain + 1);
    EXPECT_EQ(routeOf(side.pipe->info(), "rdma").passedOver, "");
    side.line.meet();
  };
  runSides(ibvPath(), body, body, onBothSides([] { live = &countObjects(); }));
}

TEST(Mover, ANewMappingAtTheSameAddressGivesItsOwnBytes) {
  const size_t bytes = ibvPath().largeBytes;
  const auto body = [bytes](Side& side) {
    void* address = nullptr;
    for (const char fill : {'a', 'b', 'c'}) {
      const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
      address = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
      std::optional<RegisteredMemory> registered;
      if (fill == 'b') registered.emplace(address, bytes);
      Message message{.tensors = {{.buffer = CpuBuffer{address}, .length = bytes}}};
      if (!side.listener) std::memset(address, fill, bytes);
      EXPECT_OK(side.listener ? side.pipe->recvInto(message) : side.pipe->send(message));
      EXPECT_TRUE(std::string_view(static_cast<char*>(address), bytes) == std::string(bytes, fill));
    }
  };
  runSides(ibvPath(), body, body);
}

enum class Source { kPlain, kRegistered, kRegisteredWithoutWindows };
enum class Aim { kAtTheLastMessage, kOneByteEarly };

// The reader's device is aimed at memory that it was not given, for the last of three messages. The
// sender's device must refuse, and the message then takes the next route.
class Reach : public testing::TestWithParam<std::tuple<Source, Aim>> {};

TEST_P(Reach, EndsAtTheBuffersOfTheMessageInHand) {
  const auto [source, aim] = GetParam();
  static std::atomic<bool> stray{false};
  const auto misaim = [aim = aim] {
    bend(&Verbs::postSend, [aim](auto original, ibv_qp* pair, ibv_send_wr* work, auto** refused) {
      static ibv_send_wr last;
      if (work->opcode != IBV_WR_RDMA_READ) return original(pair, work, refused);
      if (!stray) {
        last = *work;
      } else if (aim == Aim::kAtTheLastMessage) {
        work->wr.rdma = last.wr.rdma;
        work->sg_list->length = 1;
      } else {
        work->wr.rdma.remote_addr--;
      }
      return original(pair, work, refused);
    });
  };
  const auto dropWindows = [source = source] {
    if (source != Source::kRegisteredWithoutWindows) return;
    bend(&Verbs::allocMw, [](auto, auto...) -> ibv_mw* { return nullptr; });
  };
  runSides(
      ibvPath(),
      [source = source](Side& side) {
        const Parcel parcel = side.filled(side.large());
        const auto& tensor = parcel.message().tensors[0];
        const char* data = static_cast<char*>(tensor.buffer.unwrap<CpuBuffer>().ptr);
        // A guard byte is in it too.
        const RegisteredMemory registered(data - 1,
                                          source == Source::kPlain ? 0 : tensor.length + 1);
        for (int round = 0; round < 3; round++) REQUIRE_OK(side.startWrite(parcel));
      },
      [](Side& side) {
        for (int round = 0; round < 3; round++) {
          stray = round == 2;
          side.read(side.large());
        }
        const PipeInfo::Route route = routeOf(side.pipe->info(), "rdma");
        EXPECT_EQ(route.received.bytes, 2 * side.path.largeBytes);
        EXPECT_TRUE(mentions(route.passedOver, "remote access error"));
      },
      {.beforeFirst = dropWindows, .beforeSecond = misaim});
}

// Soft-RoCE checks a read through a window only against the region behind it, so the bounds of
// windows have the next test instead.
INSTANTIATE_TEST_SUITE_P(Mover, Reach,
                         testing::Values(std::tuple(Source::kPlain, Aim::kAtTheLastMessage),
                                         std::tuple(Source::kPlain, Aim::kOneByteEarly),
                                         std::tuple(Source::kRegistered, Aim::kAtTheLastMessage),
                                         std::tuple(Source::kRegisteredWithoutWindows,
                                                    Aim::kOneByteEarly)));

// The tensor lies across the border between two blocks of a larger range.
TEST(Mover, WindowsShowOnlyTheTensorAndOnlyForReading) {
  const size_t bytes = ibvPath().largeBytes;
  static std::vector<ibv_mw_bind_info> windows;
  const auto watchWindows = [] {
    bend(&Verbs::bindMw, [](auto original, ibv_qp* pair, ibv_mw* window, ibv_mw_bind* request) {
      windows.push_back(request->bind_info);
      return original(pair, window, request);
    });
    bendLimits([](const std::string&, ibv_device_attr& limits) { limits.max_mr_size = kMiB; });
  };
  const auto body = [bytes](Side& side) {
    std::string arena(2 * kMiB, '.');
    const RegisteredMemory registered(arena.data(), arena.size());
    char* data = &arena[kMiB - 1001];
    Message message{.tensors = {{.buffer = CpuBuffer{data}, .length = bytes}}};
    for (const char fill : {'a', 'b'}) {
      if (!side.listener) std::memset(data, fill, bytes);
      EXPECT_OK(side.listener ? side.pipe->recvInto(message) : side.pipe->send(message));
      EXPECT_TRUE(std::string_view(data - 1, bytes + 2) == "." + std::string(bytes, fill) + ".");
    }
    if (side.listener) return;
    std::ranges::sort(windows, {}, &ibv_mw_bind_info::addr);
    uint64_t end = transport::ibv::addressOf(data);
    for (const ibv_mw_bind_info& window : windows) {
      EXPECT_EQ(window.addr, end);
      EXPECT_EQ(window.mw_access_flags, unsigned{IBV_ACCESS_REMOTE_READ});
      end += window.length;
    }
    EXPECT_EQ(end, transport::ibv::addressOf(data + bytes));
  };
  runSides(ibvPath(), body, body, onBothSides(watchWindows));
}

TEST(Mover, OnAnOldKernelAForkDuringAReadSendsItTheOtherWay) {
  const auto forkDuringRead = [] {
    bend(&Verbs::isForkInitialized, [](auto) { return 0; });
    bend(&Verbs::postSend, [](auto original, ibv_qp* pair, ibv_send_wr* work, auto** refused) {
      if (work->opcode == IBV_WR_RDMA_READ) {
        const pid_t child = fork();
        if (child == 0) _exit(0);
        waitpid(child, nullptr, 0);
      }
      return original(pair, work, refused);
    });
  };
  exchange(ibvPath(), "ibv", "basic", onBothSides(forkDuringRead), [](const PipeInfo& info) {
    EXPECT_TRUE(mentions(routeOf(info, "rdma").passedOver, "fork"));
  });
}

}  // namespace
}  // namespace tensorpipe::test
