// Ends of pipes that come at awkward moments.
#include <csignal>
#include <future>
#include <thread>

#include <tests/faults/local.h>

namespace tensorpipe::test {
namespace {

// The kernel then reports an error on the socket while there is still a byte to read.
TEST(Endings, ADeathIsSeenWhenEachSideHasAnUnreadWakeUp) {
  const auto holdEngine = [](const Side& side, const std::function<void()>& meanwhile) {
    std::this_thread::sleep_for(20ms);
    const auto failed = side.context->connect("nowhere://");
    std::promise<void> over;
    failed->write({}, [&](const Error&) {
      meanwhile();
      over.set_value();
    });
    over.get_future().wait();
  };
  runSides(
      cpuPath("shm_basic"),
      [&](Side& side) {
        holdEngine(side, [&] {
          side.line.meet();
          side.line.await("I have rung, and am busy");
          side.pipe->write({}, [](const Error&) { exitAtOnce(); });
        });
      },
      [&](Side& side) {
        side.line.meet();
        side.write({});
        holdEngine(side, [&] {
          side.line.say("I have rung, and am busy");
          side.line.awaitSilence();
          std::this_thread::sleep_for(20ms);
        });
        OwnedMessage message;
        EXPECT_OK(side.pipe->recv(message, patience()));
        EXPECT_ERROR(endOf(*side.pipe), PeerLostError);
      });
}

TEST(Endings, ACloseBehindAFullRingIsStillAClose) {
  const Shape shape{.tensors = {900 * kKiB}};
  runSides(
      cpuPath("shm_basic"),
      [&](Side& side) {
        side.line.meet();
        stopProcess(side.peerPid);
        side.write(shape);
        const Parcel second = side.filled(shape);
        const Completion cut = side.startWrite(second);
        side.context->join();
        EXPECT_ERROR(cut, PipeClosedError);
        kill(side.peerPid, SIGCONT);
        side.line.say("closed");
      },
      [&](Side& side) {
        side.line.meet();
        side.line.await("closed");
        side.recv(shape);
        EXPECT_ERROR(side.pipe->recvInto(side.blank(shape).message(), patience()), EOFError);
      });
}

CHILD_TEST(Endings, AnOperationThatACallbackDropsLetsGoOfItsBuffer) {
  const auto context = makeContext();
  const auto listener = context->listen({"uv://127.0.0.1"});
  const auto sender = context->connect(listener->url());
  const auto receiver = acceptOne(*listener);
  const Shape shape{.tensors = {200 * kMiB}};
  const Parcel sent = Parcel::filled(shape, 1);
  Parcel received = Parcel::blank(shape, 1);
  const Operation sending = sender->startSend(sent.message());
  Operation receiving = receiver->startRecvInto(received.message());
  std::this_thread::sleep_for(2ms);

  const Completion dropped;
  context->connect("nowhere://")->write({}, [&](const Error&) {
    receiving = {};
    received.scribble();
    dropped({});
  });
  EXPECT_OK(dropped);
  context->join();
  EXPECT_TRUE(received.isScribbled());
}

}  // namespace
}  // namespace tensorpipe::test
