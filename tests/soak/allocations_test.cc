// A program of its own, as it replaces the allocation functions.
#include <atomic>
#include <cstdlib>
#include <new>

#include <tests/support/side.h>

namespace {

std::atomic<size_t> allocations{0};

}  // namespace

void* operator new(size_t size) {
  allocations++;
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*size*/) noexcept {
  std::free(memory);
}

namespace tensorpipe::test {
namespace {

// Timers and the lists of a pipe that has rested allocate now and then, so the best run counts.
TEST(Allocations, TheBlockingCallsMakeNoneInSteadyState) {
  constexpr int kRuns = 50;
  constexpr int kEchoesPerRun = 100;
  const auto echoes = [](bool leads) {
    return [leads](Side& side) {
      const Parcel sent = side.filled(side.small());
      Parcel target = side.blank(side.small());
      OwnedMessage owned;
      size_t fewest = SIZE_MAX;
      for (int run = 0; run < kRuns; run++) {
        const size_t before = allocations;
        for (int echo = 0; echo < kEchoesPerRun; echo++) {
          if (leads) side.pipe->send(sent.message()).check();
          (leads ? side.pipe->recvInto(target.message()) : side.pipe->recv(owned)).check();
          if (!leads) side.pipe->send(owned).check();
        }
        fewest = std::min(fewest, allocations - before);
      }
      EXPECT_EQ(fewest, 0U);
      EXPECT_TRUE(!leads || target.isIntact());
    };
  };
  for (const char* path : {"shm_basic", "uv_basic"}) {
    runSides(cpuPath(path), echoes(true), echoes(false));
  }
}

}  // namespace
}  // namespace tensorpipe::test
