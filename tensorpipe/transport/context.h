#pragma once

#include <memory>
#include <string>

#include <tensorpipe/common/api.h>

namespace tensorpipe::transport {

class TP_API Connection;
class TP_API Listener;

// A way to connect two processes. It holds no thread or descriptor: connections and listeners run
// on the tensorpipe::Context that uses them.
class TP_VISIBLE Context {
 public:
  TP_API Context() = default;
  TP_API virtual ~Context() = default;

  // A connection starts, and reports a bad address, when it is first used.
  TP_API virtual std::shared_ptr<Connection> connect(std::string address) = 0;
  // Binds at once. Throws std::runtime_error if it cannot.
  TP_API virtual std::shared_ptr<Listener> listen(std::string address) = 0;

  // "uv", "shm" or "ibv", whatever name it is registered under.
  TP_API virtual const std::string& domainDescriptor() const = 0;
  // Why it cannot work on this machine, and what to change. Empty if it can.
  TP_API virtual std::string problem() const { return {}; }
  // Where to listen so that pipes dialled to `host` over TCP can move here.
  TP_API virtual std::string addressBeside(const std::string& host) const { return host; }

  TP_API bool isViable() const { return problem().empty(); }
  // Whether it is worth trying. Only the attempt shows that two ends can reach each other.
  TP_API bool canCommunicateWithRemote(const std::string& remoteDomainDescriptor) const {
    return domainDescriptor() == remoteDomainDescriptor;
  }

  // The classic API has these. There is nothing here to name, close or wait for.
  TP_API void setId(const std::string& /*id*/) {}
  TP_API void close() {}
  TP_API void join() {}
};

}  // namespace tensorpipe::transport
