#pragma once

#include <algorithm>
#include <functional>
#include <ostream>
#include <string>
#include <vector>

#include <tests/support/parcel.h>

namespace tensorpipe::test {

// One way between two contexts, for the contract suite to run over. It is made in the supervisor,
// so making it must start no thread and touch no device.
struct Path {
  // Letters, digits and underscores.
  std::string name;
  // Runs in each process, before any use of the memories. It may call skipBecause.
  std::function<void(Context&)> registerBackends;
  // To listen on. What comes before "://" is the transport that is dialled.
  std::string url;
  // What Pipe::info() must report: the transport, and the route of a tensor of largeBytes.
  std::string transport;
  std::string route;

  // Where tensors are sent from, and where they are received.
  const Memory* source = &hostMemory();
  const Memory* target = &hostMemory();

  // Both sides are threads of one process.
  bool oneProcess = false;
  // The side that a test names first, usually the writer, dials unless this is set.
  bool firstListens = false;

  // Too large to travel in the message's own frame.
  size_t largeBytes = 3 * kMiB + 17;
  // Takes long enough to be interrupted.
  size_t hugeBytes = 24 * kMiB + 1;
  // Scales the numbers of rounds, messages and tensors, for slow machines.
  double effort = 1;

  size_t scaled(size_t count) const {
    return std::max<size_t>(2, static_cast<size_t>(static_cast<double>(count) * effort));
  }
};

inline std::ostream& operator<<(std::ostream& stream, const Path& path) {
  return stream << path.name;
}

inline std::string pathName(const testing::TestParamInfo<Path>& info) {
  return info.param.name;
}

// With its own listener on loopback for each lane.
std::shared_ptr<channel::Context> makeMpt(int lanes);

// Every CPU transport with every CPU channel that applies to it.
std::vector<Path> cpuPaths();
// One of them, such as "shm_cma".
Path cpuPath(const std::string& name);

}  // namespace tensorpipe::test
