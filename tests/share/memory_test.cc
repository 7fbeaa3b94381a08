#include <sys/stat.h>

#include <cstring>
#include <random>
#include <thread>

#include <tensorpipe/os/streaming_copy.h>
#include <tensorpipe/share/block.h>
#include <tensorpipe/share/registry.h>
#include <tests/share/support.h>

namespace tensorpipe::test {
namespace {

size_t residentBytes(const share::Segment& segment) {
  struct stat status {};
  EXPECT_EQ(fstat(segment.handle().get(), &status), 0);
  return static_cast<size_t>(status.st_blocks) * 512;
}

TEST(SharedMemory, KnowsItsOwnBlocks) {
  runInProcess([] {
    const char onStack = 0;
    EXPECT_FALSE(share::contains(&onStack, 1));
    share::Memory memory = filledMemory(kMiB, 1);
    const char* data = bytesOf(memory);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 256, 0);
    EXPECT_TRUE(share::contains(data, kMiB));
    EXPECT_TRUE(share::contains(data + kMiB - 1, 1));
    EXPECT_FALSE(share::contains(data + 1, kMiB));
    EXPECT_FALSE(share::contains(data + 1, SIZE_MAX));
    EXPECT_FALSE(share::contains(&onStack, 1));
    memory = {};
    EXPECT_FALSE(share::contains(data, 1));
  });
}

TEST(SharedMemory, ReusesABlockUntilTrimmed) {
  runInProcess([] {
    const void* first = filledMemory(kMiB, 1).data();
    EXPECT_EQ(share::usage().spareBytes, kMiB);
    EXPECT_EQ(filledMemory(kMiB - 5, 1).data(), first);
    share::trim();
    EXPECT_EQ(share::usage().spareBytes, 0);
    EXPECT_EQ(share::usage().segments, 0);
  });
}

TEST(SharedMemory, ThousandsOfBlocksTakeFewDescriptors) {
  runInProcess([] {
    std::vector<share::Memory> blocks(5000);
    for (share::Memory& block : blocks) REQUIRE_OK(share::Memory::allocate(2 * kMiB, block));
    EXPECT_LT(share::usage().segments, 40);
  });
}

TEST(SharedMemory, BadRequestsAreRefusedWithTheirCause) {
  runInProcess([] {
    share::Memory memory;
    EXPECT_ERROR(share::Memory::allocate(SIZE_MAX, memory), SystemError, "allocate memory");
    EXPECT_ERROR(share::Memory::allocate(size_t{1} << 45, memory), SystemError, "allocate memory");
    EXPECT_ERROR(share::Memory::allocate(1, Device("tpu", 0), memory), LogicError, "tpu");
    EXPECT_OK(share::Memory::allocate(0, memory));
    EXPECT_NE(memory.data(), nullptr);
  });
}

TEST(SharedMemory, RandomUseNeverHarmsALiveBlockAndEndsEmpty) {
  constexpr size_t kMostSpare = 256 * kKiB;
  share::Heap heap(share::hostMedium(), Device("cpu", 0), kMostSpare);
  share::Extent anchor;
  ASSERT_FALSE(heap.take(1, anchor));
  std::mt19937 random(1);  // NOLINT(cert-msc*): a failure must repeat.
  std::vector<std::pair<share::Extent, char>> live(64);
  const auto release = [&](share::Extent& extent, char mark) {
    if (!extent.segment) return;
    EXPECT_TRUE(holdsOnly(extent.data, extent.size, mark));
    heap.giveBack(std::exchange(extent, {}));
  };
  for (int step = 0; step < 3000; step++) {
    auto& [extent, mark] = live[random() % live.size()];
    release(extent, mark);
    ASSERT_FALSE(heap.take(random() % (size_t{1} << random() % 19), extent));
    mark = static_cast<char>(1 + step % 100);
    std::memset(extent.data, mark, extent.size);
  }
  for (auto& [extent, mark] : live) release(extent, mark);

  share::Usage usage;
  heap.addTo(usage);
  EXPECT_LE(usage.spareBytes, kMostSpare);
  heap.trim();
  EXPECT_LE(residentBytes(*anchor.segment), getpagesize());
  const std::weak_ptr<share::Segment> segment = anchor.segment;
  heap.giveBack(std::move(anchor));
  heap.trim();
  EXPECT_TRUE(segment.expired());
}

TEST(SharedMemory, ThreadsMayAllocateAtOnce) {
  runInProcess([] {
    std::vector<std::jthread> threads;
    for (char mark = 1; mark <= 4; mark++) {
      threads.emplace_back([mark] {
        for (size_t size = 1; size < 1000; size++) {
          EXPECT_TRUE(holdsOnly(filledMemory(size, mark), mark));
        }
      });
    }
    threads.clear();
    EXPECT_EQ(share::usage().usedBytes, 0);
  });
}

TEST(SharedMemory, AForkedChildKeepsItsBlocksAndAllocatesItsOwn) {
  runInProcess([] {
    share::Memory memory = filledMemory(kMiB, 1);
    const auto lines = Line::makePair();
    Process child([&] {
      const share::Memory own = filledMemory(kMiB, 2);
      lines.second.meet();
      EXPECT_TRUE(holdsOnly(memory, 1));
      EXPECT_TRUE(holdsOnly(own, 2));
      EXPECT_FALSE(share::contains(memory.data(), 1));
      memory = {};
    });
    const share::Memory neighbour = filledMemory(kMiB, 3);
    memory = {};
    memory = filledMemory(kMiB, 4);
    share::trim();
    lines.first.meet();
    child.finish();
    EXPECT_TRUE(holdsOnly(neighbour, 3));
    EXPECT_TRUE(holdsOnly(memory, 4));
  });
}

TEST(StreamingCopy, EqualsMemcpyAtAnyAlignmentAndLength) {
  std::mt19937 random(2);  // NOLINT(cert-msc*): a failure must repeat.
  std::string source(64 * kKiB, 0);
  for (char& byte : source) byte = static_cast<char>(random());
  for (int round = 0; round < 500; round++) {
    const size_t from = random() % 128;
    const size_t to = random() % 128;
    const size_t length = random() % (source.size() - 128);
    std::string expected(source.size(), 0);
    std::string actual = expected;
    std::memcpy(&expected[to], &source[from], length);
    os::copyStreaming(&actual[to], &source[from], length);
    ASSERT_TRUE(actual == expected) << from << " " << to << " " << length;
  }
}

}  // namespace
}  // namespace tensorpipe::test
