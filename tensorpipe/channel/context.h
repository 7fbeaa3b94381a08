#pragma once

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe::channel {

enum class Endpoint : bool { kConnect, kListen };

class TP_API Channel;
class TP_API Host;

// A way to move tensor bytes. It holds no thread: channels run on the tensorpipe::Context that
// uses them.
class TP_VISIBLE Context {
 public:
  TP_API Context() = default;
  TP_API virtual ~Context() = default;

  // What two peers match it by, whatever name it is registered under.
  TP_API virtual std::string kind() const = 0;
  // Why it cannot work on this machine, and what to change. Empty if it can. It must be cheap.
  TP_API virtual std::string problem() const { return {}; }
  // Makes one pipe's channel. It must be cheap: every pipe opens every channel.
  TP_API virtual std::unique_ptr<Channel> open(Host& host) = 0;
  // Other ways that are registered with it, to be tried just before it and just after it.
  TP_API virtual std::vector<std::shared_ptr<Context>> preferred() { return {}; }
  TP_API virtual std::vector<std::shared_ptr<Context>> fallbacks() { return {}; }
  // Where its own connections arrive. The tensorpipe::Context accepts on them, and closes them.
  TP_API virtual std::vector<std::shared_ptr<transport::Listener>> listeners() { return {}; }

  TP_API bool isViable() const { return problem().empty(); }

  // The classic API has the rest. Here a channel needs no connection of its own to start, proves
  // itself with the real peer, and has nothing to name, close or wait for.
  TP_API virtual size_t numConnectionsNeeded() const { return 0; }
  TP_API virtual const std::unordered_map<Device, std::string>& deviceDescriptors() const {
    static const std::unordered_map<Device, std::string> kHostOnly{{Device("cpu", 0), "any"}};
    return kHostOnly;
  }
  TP_API virtual bool canCommunicateWithRemote(const std::string& localDeviceDescriptor,
                                               const std::string& remoteDeviceDescriptor) const {
    return localDeviceDescriptor == remoteDeviceDescriptor;
  }
  TP_API void setId(const std::string& /*id*/) {}
  TP_API void close() {}
  TP_API void join() {}
};

}  // namespace tensorpipe::channel
