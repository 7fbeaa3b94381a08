#include <condition_variable>
#include <mutex>
#include <numeric>
#include <random>
#include <thread>

#include <gtest/gtest.h>

#include <tensorpipe/transport/shm/ring.h>

namespace tensorpipe::test {
namespace {

using namespace std::chrono_literals;

class Bell {
 public:
  void ring() {
    const std::lock_guard lock(mutex_);
    rung_ = true;
    changed_.notify_one();
  }

  bool wait() {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, 20s, [&] { return std::exchange(rung_, false); });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool rung_ = false;
};

// Each side sleeps whenever it can, so a lost wake-up times out. With both ends in one mapping, the
// thread sanitizer can also check the ring's ordering.
TEST(Ring, BytesArriveInOrderAndNoWakeUpIsLost) {
  std::vector<uint32_t> sent(4 << 20);
  std::iota(sent.begin(), sent.end(), 0);
  std::vector<uint32_t> received(sent.size());
  const size_t total = sent.size() * sizeof(uint32_t);
  const auto nextPiece = [&](std::vector<uint32_t>& of, size_t done, std::mt19937& random) {
    const size_t length = 1 + random() % (size_t{1} << random() % (done < total / 2 ? 12 : 22));
    return iovec{reinterpret_cast<char*>(of.data()) + done, std::min(length, total - done)};
  };

  const auto ring = std::make_unique<transport::shm::Ring>();
  Bell bytesCame;
  Bell roomCame;
  std::jthread writing([&] {
    transport::shm::RingWriter writer;
    writer.attach(*ring);
    std::mt19937 random(1);
    for (size_t done = 0; done < total;) {
      const iovec piece = nextPiece(sent, done, random);
      const size_t count = writer.write({&piece, 1});
      done += count;
      if (writer.takeSleeper()) bytesCame.ring();
      ASSERT_TRUE(count > 0 || !writer.sleep() || roomCame.wait());
    }
  });

  transport::shm::RingReader reader;
  reader.attach(*ring);
  std::mt19937 random(2);
  for (size_t done = 0; done < total;) {
    const iovec piece = nextPiece(received, done, random);
    const size_t count = reader.read({&piece, 1}, /*bulk=*/random() % 2 == 0);
    done += count;
    if (reader.takeSleeper()) roomCame.ring();
    ASSERT_TRUE(count > 0 || !reader.sleep() || bytesCame.wait());
    reader.wake();
  }
  EXPECT_TRUE(received == sent);
}

}  // namespace
}  // namespace tensorpipe::test
