#pragma once

#include <mutex>
#include <vector>

#include <tensorpipe/transport/ibv/settings.h>

namespace tensorpipe::transport::ibv {

// Finds the ports of this machine that can be used. It opens devices, which is slow, so it keeps
// the answer; it holds no descriptor. Any thread may use it.
class Survey {
 public:
  explicit Survey(const Options& options) : settingsError_(Settings::from(options, settings_)) {}

  // At least one, or else why each was passed over.
  Error ports(std::vector<Port>& ports);
  // The same reason, or nothing.
  std::string problem();

  // Has the next call look again: ports go down, and GIDs move.
  void forget();

 private:
  Settings settings_;
  const Error settingsError_;
  std::mutex mutex_;
  std::vector<Port> ports_;
};

}  // namespace tensorpipe::transport::ibv
