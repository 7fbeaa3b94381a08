// Reports on what a context and its pipes are doing.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <tensorpipe/common/api.h>

namespace tensorpipe {

struct TP_API BackendInfo {
  std::string name;
  bool isTransport = false;
  int64_t priority = 0;
  // Why it cannot work on this machine, and what to change. Empty if it can.
  std::string problem;
};

struct TP_API PipeInfo {
  struct Traffic {
    uint64_t buffers = 0;
    uint64_t bytes = 0;
  };

  struct Route {
    std::string name;
    Traffic sent;
    Traffic received;
    // Why it was last passed over. Empty if it never was.
    std::string passedOver;
  };

  std::string remoteName;
  // "connecting", "established", or the error that ended the pipe.
  std::string state;
  std::string transport;
  // The reason, for each other transport that could have been better.
  std::map<std::string, std::string> passedOverTransports;
  // "inline" (the message's own frame), then the channels, best first.
  std::vector<Route> routes;
  uint64_t messagesSent = 0;
  uint64_t messagesReceived = 0;
  // Counters of the pipe and its backends, such as "unread_bytes".
  std::map<std::string, uint64_t> counters;
  // What the pending operations wait for.
  std::vector<std::string> pending;

  // The same, for people.
  std::string toString() const;
};

}  // namespace tensorpipe
