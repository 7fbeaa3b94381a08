// A receiver that does not read holds back its sender, and nothing else.
#include <atomic>
#include <thread>

#include <tests/contract/contract.h>

namespace tensorpipe::test {
namespace {

constexpr size_t kUnreadBytes = 16 * kKiB;

// Queues `count` writes, of which at most `mostUnread` may complete while nobody reads.
void expectPushBack(const Path& path, const Shape& shape, size_t count, size_t mostUnread) {
  runSides(
      path,
      [&](Side& side) {
        const Parcel parcel = side.filled(shape);
        std::atomic<size_t> written = 0;
        for (size_t i = 0; i < count; i++) {
          side.pipe->write(parcel.message(), [&](const Error& error) {
            EXPECT_OK(error);
            written++;
          });
        }
        // The other direction and another pipe go on, which also gives a leak its time.
        side.read(side.large(), 1);
        side.read(side.small(), 2);
        const Side other = side.another();
        other.write(side.large(), 3);
        EXPECT_LE(written, mostUnread);
        EXPECT_FALSE(side.pipe->info().pending.empty());
        side.line.meet();
        waitUntil("every write has completed", [&] { return written == count; });
      },
      [&](Side& side) {
        side.write(side.large(), 1);
        side.write(side.small(), 2);
        const Side other = side.another();
        other.read(side.large(), 3);
        EXPECT_LE(side.pipe->info().counters.at("unread_bytes"), 2 * kUnreadBytes);
        side.line.meet();
        for (size_t i = 0; i < count; i++) side.recv(shape);
      },
      {.limits = {.unreadBytes = kUnreadBytes}});
}

TEST_P(Contract, UnreadMessagesPushBackWithoutStallingAnythingElse) {
  expectPushBack(GetParam(), {.payloads = {2 * kKiB}}, 40, kUnreadBytes / (2 * kKiB) + 1);
}

TEST_P(Contract, UnreadEmptyMessagesPushBackToo) {
  constexpr size_t kShortestFrame = 12;
  constexpr size_t kMostUnread = kUnreadBytes / kShortestFrame + 1;
  expectPushBack(GetParam(), {}, kMostUnread + 100, kMostUnread);
}

TEST_P(Contract, UnreadLargeTensorsStayWithTheWriter) {
  expectPushBack(GetParam(), {.tensors = {GetParam().largeBytes}}, 3, 0);
}

TEST_P(Contract, MessagesLargerThanTheUnreadLimitStillArrive) {
  const Shape shape{.tensors = {100 * kKiB}, .payloads = {100 * kKiB}, .metadataBytes = 50 * kKiB};
  const auto body = [&](Side& side) {
    std::vector<Parcel> parcels;
    std::vector<Completion> writes;
    for (size_t i = 0; i < 4; i++) parcels.push_back(side.filled(shape, i));
    for (const Parcel& parcel : parcels) writes.push_back(side.startWrite(parcel));
    for (size_t i = 0; i < parcels.size(); i++) side.read(shape, i);
    for (const Completion& written : writes) EXPECT_OK(written);
  };
  run(body, body, {.limits = {.unreadBytes = kKiB}});
}

// Its acknowledgement comes behind messages that the writer never reads.
TEST_P(Contract, AWriteCompletesWhileTheWritersOwnInboxIsFull) {
  run(
      [](Side& side) {
        side.line.await("flooded");
        side.write(side.large());
        side.line.say("written");
      },
      [](Side& side) {
        const Parcel parcel = side.filled({.payloads = {100 * kKiB}});
        std::vector<Completion> writes;
        for (int i = 0; i < 30; i++) writes.push_back(side.startWrite(parcel));
        side.line.say("flooded");
        side.read(side.large());
        side.line.await("written");
        side.pipe->close();
        EXPECT_ERROR(writes.back(), PipeClosedError);
      },
      {.limits = {.unreadBytes = kUnreadBytes}});
}

}  // namespace
}  // namespace tensorpipe::test
