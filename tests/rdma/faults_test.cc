// Verbs calls that fail, and completions that should not be.
#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <set>
#include <thread>

#include <tensorpipe/os/socket.h>
#include <tests/rdma/bend.h>
#include <tests/rdma/guest.h>

namespace tensorpipe::test {
namespace {

// Two contexts of this process, and a pipe between them.
struct Couple {
  explicit Couple(const Path& path) {
    path.registerBackends(listening);
    path.registerBackends(dialling);
    listener = listening.listen({path.url});
    const Completion accepted;
    listener->accept(accepted);
    writer = dialling.connect(listener->url());
    reader = accepted.takePipe();
    REQUIRE_OK(writer->awaitEstablished(patience()));
  }

  // Checks the bytes if they arrive. Returns the first error of either side.
  Error move(size_t bytes) const {
    static std::vector<char> source(ibvPath().largeBytes, 'a');
    static std::vector<char> target(source.size());
    static char round = 0;
    round++;
    for (size_t index = 0; index < bytes; index += 1000) source[index] = round;
    const Completion written;
    writer->write({.tensors = {{.buffer = CpuBuffer{source.data()}, .length = bytes}}}, written);
    Message message{.tensors = {{.buffer = CpuBuffer{target.data()}, .length = bytes}}};
    const Error error = reader->recvInto(message, patience()).error;
    EXPECT_TRUE(error || std::memcmp(source.data(), target.data(), bytes) == 0);
    return written.wait() ? written.wait() : error;
  }

  Context listening;
  Context dialling;
  std::shared_ptr<Listener> listener;
  std::shared_ptr<Pipe> writer;
  std::shared_ptr<Pipe> reader;
};

void limitLockedMemory(size_t bytes) {
  const rlimit limit{bytes, bytes};
  ASSERT_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  ASSERT_EQ(syscall(SYS_capget, &header, sets), 0);
  sets[0].effective &= ~CAP_TO_MASK(CAP_IPC_LOCK);
  ASSERT_EQ(syscall(SYS_capset, &header, sets), 0);
}

TEST(Faults, NoMemoryAtAnyStepFallsBackAndLeaksNothing) {
  runInProcess([] {
    static std::atomic<int> untilFailure{0};
    static std::atomic<const char*> failed{nullptr};
    const auto& live = countObjects();
    failSetupCalls([](const char* name) {
      if (untilFailure-- != 0) return false;
      failed = name;
      return true;
    });
    std::set<std::string> endings;
    for (int step = 0; step == 0 || failed; step++) {
      failed = nullptr;
      untilFailure = step;
      {
        const Couple couple(upgradePath());
        REQUIRE_OK(couple.move(8));
        const bool onIbv = couple.reader->info().transport == "ibv";
        if (onIbv) REQUIRE_OK(couple.move(ibvPath().largeBytes));
        const PipeInfo info = couple.reader->info();
        const bool copied = !onIbv || routeOf(info, "basic").received.bytes > 0;
        EXPECT_TRUE(!copied || mentions(info.toString(), "Cannot allocate memory"))
            << info.toString();
        endings.insert(info.transport + (copied ? " copied" : " read"));
      }
      EXPECT_EQ(live, 0) << "after step " << step << ", " << failed.load();
    }
    EXPECT_EQ(endings, (std::set<std::string>{"uv copied", "ibv copied", "ibv read"}));
  });
}

// These come after the handshake too, when the stream's own queue pair cannot be replaced.
TEST(Faults, NoMemoryForAnyPostEndsOnePipeAtWorst) {
  runInProcess([] {
    static std::atomic<int> untilFailure{0};
    const auto& live = countObjects();
    const auto failing = [] { return untilFailure-- == 0; };
    bend(&Verbs::postSend,
         [=](auto call, auto... rest) { return failing() ? ENOMEM : call(rest...); });
    bend(&Verbs::postRecv,
         [=](auto call, auto... rest) { return failing() ? ENOMEM : call(rest...); });
    bend(&Verbs::reqNotifyCq,
         [=](auto call, auto... rest) { return failing() ? ENOMEM : call(rest...); });
    int failures = 0;
    for (int step = 0; untilFailure <= 0; step += 1 + step / 8) {
      untilFailure = -1;
      {
        const Couple couple(ibvPath());
        REQUIRE_OK(couple.move(8));
        untilFailure = step;
        if (couple.move(ibvPath().largeBytes)) {
          failures++;
          const std::string states = couple.reader->info().state + couple.writer->info().state;
          EXPECT_TRUE(mentions(states, "Cannot allocate memory"));
        }
      }
      EXPECT_EQ(live, 0) << "after step " << step;
    }
    EXPECT_GT(failures, 0);
  });
}

TEST(Faults, With64KibOfLockedMemoryTensorsGoThroughTheRing) {
  exchange(ibvPath(), "ibv", "basic", onBothSides([] { limitLockedMemory(64 * kKiB); }),
           [](const PipeInfo& info) {
             EXPECT_TRUE(mentions(routeOf(info, "rdma").passedOver, "RLIMIT_MEMLOCK is 64 KiB"));
           });
}

TEST(Faults, WithNoLockedMemoryThePipeStaysOnTcp) {
  exchange(upgradePath(), "uv", "inline", {.beforeFirst = [] { limitLockedMemory(0); }},
           [](const PipeInfo& info) {
             EXPECT_TRUE(mentions(info.passedOverTransports.at("ibv"), "RLIMIT_MEMLOCK is 0 KiB"));
           });
}

TEST(Faults, TheUsual8MibOfLockedMemoryMoveALargerTensorWithNoCopy) {
  Path path = ibvPath();
  path.largeBytes = 10 * kMiB;
  exchange(path, "ibv", "rdma", onBothSides([] { limitLockedMemory(8 * kMiB); }));
}

// Changes the next completion that `matches`.
struct Tamperer {
  Tamperer() {
    bend(&Verbs::pollCq, [this](auto original, ibv_cq* queue, int most, ibv_wc* completions) {
      const int count = original(queue, most, completions);
      for (int index = 0; index < count; index++) {
        int expected = completions[index].opcode;
        if (opcode.compare_exchange_strong(expected, -1)) change(completions[index]);
      }
      return count;
    });
  }

  void next(ibv_wc_opcode wanted, void (*how)(ibv_wc&)) {
    change = how;
    opcode = wanted;
  }

  void (*change)(ibv_wc&) = nullptr;
  std::atomic<int> opcode{-1};
};

TEST(Faults, AnUnexpectedCompletionFailsOnlyItsPipe) {
  runInProcess([] {
    Tamperer tamperer;
    const auto& live = countObjects();
    const std::vector<std::pair<void (*)(ibv_wc&), std::string>> cases{
        {[](ibv_wc& one) { one.wr_id = 0xdeadbeef; }, "unexpected completion"},
        {[](ibv_wc& one) { one.opcode = IBV_WC_FETCH_ADD; }, "unexpected completion"},
        {[](ibv_wc& one) { one.status = IBV_WC_GENERAL_ERR; }, "general error"},
        {[](ibv_wc& one) { one.imm_data = UINT32_MAX; }, "overran"}};
    {
      Couple couple(ibvPath());
      REQUIRE_OK(couple.move(8));
      for (const auto& [change, words] : cases) {
        const Completion accepted;
        couple.listener->accept(accepted);
        const auto writer = couple.dialling.connect(couple.listener->url());
        const auto reader = accepted.takePipe();
        OwnedMessage message;
        REQUIRE_OK(reader->send({}, patience()));
        REQUIRE_OK(writer->recv(message, patience()));
        tamperer.next(IBV_WC_RECV_RDMA_WITH_IMM, change);
        (void)writer->send({.metadata = "lost"}, patience());
        EXPECT_TRUE(mentions(reader->recv(message, patience()).error.what(), words));
        EXPECT_ERROR(writer->recv(message, patience()), PeerLostError);
        EXPECT_OK(couple.move(1000));
      }
    }
    EXPECT_EQ(live, 0);
  });
}

TEST(Faults, AFailedReadFallsBackAndTheNextGetsANewLink) {
  runInProcess([] {
    Tamperer tamperer;
    const size_t bytes = ibvPath().largeBytes;
    const Couple couple(ibvPath());
    REQUIRE_OK(couple.move(bytes));
    tamperer.next(IBV_WC_RDMA_READ, [](ibv_wc& one) { one.wr_id += 1000; });
    EXPECT_OK(couple.move(bytes));
    EXPECT_TRUE(mentions(routeOf(couple.reader->info(), "rdma").passedOver, "unexpected"));
    EXPECT_OK(couple.move(bytes));
    EXPECT_EQ(routeOf(couple.reader->info(), "rdma").received.bytes, 2 * bytes);
  });
}

TEST(Faults, ClosingWithReadsInFlightLeaksNothing) {
  runInProcess([] {
    static std::atomic<std::shared_ptr<Pipe>*> victim{nullptr};
    const auto& live = countObjects();
    bend(&Verbs::postSend, [](auto original, ibv_qp* pair, ibv_send_wr* first, auto** refused) {
      const int result = original(pair, first, refused);
      if (first->opcode != IBV_WR_RDMA_READ) return result;
      // From another thread, since this one is inside the library.
      if (auto* pipe = victim.exchange(nullptr)) std::thread([pipe] { (*pipe)->close(); }).join();
      return result;
    });
    for (const auto end : {&Couple::reader, &Couple::writer}) {
      {
        Couple couple(ibvPath());
        victim = &(couple.*end);
        EXPECT_TRUE(couple.move(ibvPath().largeBytes));
        EXPECT_EQ(victim, nullptr);
      }
      EXPECT_EQ(live, 0);
    }
  });
}

TEST(Faults, StrayClientsCostNoVerbsObject) {
  runInProcess([] {
    const auto& live = countObjects();
    Couple couple(ibvPath());
    REQUIRE_OK(couple.move(8));
    const int before = live;
    os::HostAndPort name;
    std::vector<os::SocketAddress> addresses;
    REQUIRE_OK(os::HostAndPort::parse(couple.listener->address("ibv"), name));
    REQUIRE_OK(os::resolve(name, true, addresses));
    using namespace std::string_literals;
    for (const std::string& words : {"GET /healthz HTTP/1.1\r\n\r\n"s, "TPIBV1\3\0abc"s}) {
      const os::Fd client = os::Fd::open([] { return socket(AF_INET, SOCK_STREAM, 0); });
      ASSERT_EQ(connect(client.get(), addresses[0].get(), addresses[0].length), 0);
      ASSERT_GT(write(client.get(), words.data(), words.size()), 0);
      char answer = 0;
      EXPECT_LE(read(client.get(), &answer, 1), 0);
      EXPECT_EQ(live, before);
    }
    EXPECT_OK(couple.move(8));
  });
}

TEST(Faults, AForkedChildLeavesTheParentsPipesAlone) {
  runInProcess([] {
    auto couple = std::make_unique<Couple>(ibvPath());
    REQUIRE_OK(couple->move(ibvPath().largeBytes));
    runInProcess([&] {
      couple.reset();
      exitAtOnce();
    });
    EXPECT_OK(couple->move(ibvPath().largeBytes));
    EXPECT_EQ(routeOf(couple->reader->info(), "basic").received.bytes, 0U);
  });
}

}  // namespace
}  // namespace tensorpipe::test
