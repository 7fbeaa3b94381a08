#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/transport/ibv/factory.h>
#include <tensorpipe/transport/ibv/port.h>

namespace tensorpipe::transport::ibv {

// Options, completed from the environment and checked.
struct Settings {
  static Error from(const Options& options, Settings& settings);

  // With no port: whether any port of the device may be used.
  bool allows(const std::string& nic, std::optional<int> port = {}) const;

  struct Choice {
    std::string nic;
    std::optional<int> port;
  };

  // Empty if all may be used.
  std::vector<Choice> choices;
  std::optional<int> gidIndex;
  Traffic traffic;
};

}  // namespace tensorpipe::transport::ibv
