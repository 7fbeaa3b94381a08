// The simulation, with the fuzzer deciding each call and each byte that the link forges.
#include <tests/sim/world.h>

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorpipe::test;
  Choices choices(0, {data, size});
  simulate(choices, Peers::kHostile, [&] { return !choices.scriptIsOver(); });
  return 0;
}
