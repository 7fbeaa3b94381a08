#pragma once

#include <map>

#include <tensorpipe/channel/channel.h>
#include <tests/sim/choices.h>

namespace tensorpipe::test {

// What a side has left to do later, in any order.
using Chores = std::vector<std::function<void()>>;

// Like cma, RDMA or a GPU's channel, this reads the sender's memory. Each of its steps may come
// late or fail. The two sides' contexts share one of these.
struct Fabric {
  explicit Fabric(Choices& choices)
      : choices(choices), confirms(choices.oneIn(2)), failsOneIn(2 + choices.size(8)) {}

  Choices& choices;
  // A pull cannot tell that its chunk was withdrawn, and then reads rubbish.
  const bool confirms;
  const uint64_t failsOneIn;
  std::map<std::string, const Chunk*, std::less<>> exposed;
  uint64_t exposures = 0;
};

std::shared_ptr<channel::Context> makeDirectChannel(Fabric& fabric, Chores& chores);

}  // namespace tensorpipe::test
