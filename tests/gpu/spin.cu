namespace tensorpipe::test::app {
namespace {

// It gives up after about a minute, so that a failed test does not keep the GPU.
__global__ void spin(const volatile int* open) {
  constexpr long long kMostCycles = 100'000'000'000;
  const long long start = clock64();
  while (*open == 0 && clock64() - start < kMostCycles) __nanosleep(100'000);
}

}  // namespace

void launchSpin(cudaStream_t stream, void* open) {
  spin<<<1, 1, 0, stream>>>(static_cast<int*>(open));
}

}  // namespace tensorpipe::test::app
