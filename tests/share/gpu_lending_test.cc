#include <csignal>
#include <thread>

#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/gpu/shareable.h>
#include <tensorpipe/share/medium.h>
#include <tests/gpu/gpu.h>
#include <tests/share/support.h>

namespace tensorpipe::test {
namespace {

constexpr size_t kSize = 13 * kMiB + 1;

// A real runtime has done this by itself.
void offerTheFake() {
  if (app::deviceType() != kCudaDeviceType) skipBecause("only CUDA has shareable memory");
  share::Medium* medium = nullptr;
  if (!share::findMedium(app::deviceType(), medium)) return;
  gpu::offerShareableMemory(app::deviceType().c_str(), app::runtime,
                            [](void* data) { return app::wrap(data, nullptr); });
}

void run(const Body& lender, const Body& borrower, bool kills = false) {
  runSides(gpuPath("shm_ipc"), lender, borrower,
           {.beforeFirst = offerTheFake, .beforeSecond = offerTheFake, .kills = kills});
}

// Lends a block that `stream` is yet to fill, and lets go of it.
share::Lease lendOn(Side& side, void* stream, char mark, const std::function<void()>& first = {}) {
  share::Memory memory;
  REQUIRE_OK(share::Memory::allocate(kSize, Device(app::deviceType(), 0), memory));
  if (first) first();
  app::setOn(stream, bytesOf(memory), mark, kSize);
  const Message message{.tensors = {{.buffer = app::wrap(memory.data(), stream), .length = kSize}}};
  share::Lease lease;
  REQUIRE_OK(share::lend(*side.pipe, message, lease));
  return lease;
}

bool viewHoldsOnly(const share::View& view, char mark) {
  std::string copy(view.size(), 0);
  app::copyNow(copy.data(), bytesOf(view), copy.size());
  return holdsOnly(copy, mark);
}

TEST(GpuLending, AViewComesAfterTheLendersStream) {
  run(
      [](Side& side) {
        void* stream = app::makeStream();
        // The first loan asks the peer, which would hide a missing wait.
        EXPECT_OK(lendOn(side, stream, 1).wait());
        std::optional<Stall> stall;
        std::jthread opener;
        const share::Lease lease = lendOn(side, stream, 2, [&] {
          stall.emplace(stream);
          opener = std::jthread([&] {
            std::this_thread::sleep_for(60ms);
            stall->release();
          });
        });
        EXPECT_EQ(lease.tensors(), 1);
        EXPECT_OK(lease.wait());
        share::trim();
        EXPECT_EQ(share::usage().segments, 0);
      },
      [](Side& side) {
        for (char mark = 1; mark <= 2; mark++) {
          const share::View view = borrowOne(side);
          EXPECT_EQ(view.device(), Device(app::deviceType(), 0));
          EXPECT_TRUE(viewHoldsOnly(view, mark));
        }
        waitUntil("the segment is unmapped",
                  [&] { return side.pipe->info().counters["mapped_segments"] == 0; });
      });
}

TEST(GpuLending, WhatWasLentOutlivesItsLender) {
  run(
      [](Side& side) {
        lendOn(side, app::makeStream(), 1);
        raise(SIGKILL);
      },
      [](Side& side) {
        side.line.tryHear();
        const share::View view = borrowOne(side);
        side.context->join();
        EXPECT_TRUE(viewHoldsOnly(view, 1));
      },
      /*kills=*/true);
}

TEST(GpuLending, APlainReceiverGetsACopyInAnyMemory) {
  run(
      [](Side& side) {
        void* stream = app::makeStream();
        EXPECT_OK(lendOn(side, stream, 1).wait());
        EXPECT_OK(lendOn(side, stream, 2).wait());
        share::Lease lease;
        REQUIRE_OK(share::lend(*side.pipe, messageOf({filledMemory(kSize, 3)}), lease));
        EXPECT_OK(lease.wait());
      },
      [](Side& side) {
        char mark = 0;
        for (const Memory* memory : {&gpuMemory(), &hostMemory(), &gpuMemory()}) {
          const Plain target(kSize, 0, *memory);
          REQUIRE_OK(startRead(*side.pipe, {{memory->wrap(target.data.get()), kSize}}));
          EXPECT_TRUE(target.holds(++mark));
        }
        EXPECT_EQ(routeOf(side.pipe->info(), "lent").received.buffers, 3);
      });
}

TEST(GpuLending, APeerWithoutTheGpuGetsACopy) {
  const auto hideGpus = [] {
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("HIP_VISIBLE_DEVICES", "", 1);
  };
  Path path = gpuPath("shm_ipc");
  bool hidden = false;
  path.registerBackends = [&, all = path.registerBackends](Context& context) {
    if (!hidden) return all(context);
    context.registerTransport(0, "shm", transport::shm::create());
    context.registerChannel(0, "gpu", gpu::createBasicChannel(app::deviceType()));
  };
  runSides(
      path, [](Side& side) { EXPECT_EQ(lendOn(side, app::makeStream(), 1).tensors(), 0); },
      [](Side& side) {
        share::BorrowedMessage message;
        REQUIRE_OK(share::borrow(*side.pipe, message));
        EXPECT_TRUE(holdsOnly(message.tensors.at(0).buffer.unwrap<CpuBuffer>().ptr, kSize, 1));
      },
      {.beforeFirst = offerTheFake, .beforeSecond = [&] {
         hidden = true;
         hideGpus();
       }});
}

}  // namespace
}  // namespace tensorpipe::test
