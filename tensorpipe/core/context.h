#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/info.h>
#include <tensorpipe/common/limits.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe {

namespace core {
class ContextState;
struct Access;
}  // namespace core

class Listener;
class Pipe;

class TP_API ContextOptions {
 public:
  // What peers that accept our pipes see as getRemoteName(). The default is "host:pid:number".
  ContextOptions&& name(std::string name) && {
    name_ = std::move(name);
    return std::move(*this);
  }

  // The secret that every peer must prove. A URL's ?key= overrides it; it overrides TP_AUTH_KEY.
  ContextOptions&& key(std::string key) && {
    key_ = std::move(key);
    return std::move(*this);
  }

  ContextOptions&& limits(const Limits& limits) && {
    limits_ = limits;
    return std::move(*this);
  }

 private:
  friend class core::ContextState;

  std::string name_;
  std::string key_;
  Limits limits_;
};

class TP_API PipeOptions {
 public:
  // What getRemoteName() returns.
  PipeOptions&& remoteName(std::string remoteName) && {
    remoteName_ = std::move(remoteName);
    return std::move(*this);
  }

 private:
  friend class core::ContextState;

  std::string remoteName_;
};

// Owns the backends, and the engine that runs its pipes and listeners. Its callbacks never overlap.
class TP_VISIBLE Context final {
 public:
  // It has no backend yet. See also makeContext.
  TP_API explicit Context(ContextOptions opts = ContextOptions());
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  // Joins.
  TP_API ~Context();

  // The higher priority wins. A backend that is not viable is kept only for its reason. A
  // transport's name is its URL scheme. Both throw std::invalid_argument for a name used twice.
  TP_API void registerTransport(int64_t priority, std::string transport,
                                std::shared_ptr<transport::Context> context);
  TP_API void registerChannel(int64_t priority, std::string channel,
                              std::shared_ptr<channel::Context> context);

  // Binds each URL, such as "uv://0.0.0.0:5000" or "shm://name". Throws std::invalid_argument for
  // a bad URL, and std::runtime_error if it cannot be bound.
  TP_API std::shared_ptr<Listener> listen(const std::vector<std::string>& urls);
  // Lets anybody in who can reach the address, whatever key the context has.
  TP_API std::shared_ptr<Listener> listenWithoutKey(const std::vector<std::string>& urls);

  // Returns at once. Any failure, a bad URL too, is the error of the pipe's operations.
  TP_API std::shared_ptr<Pipe> connect(const std::string& url, PipeOptions opts = PipeOptions());

  // Every registered backend, best first.
  TP_API std::vector<BackendInfo> backends() const;

  // Closes every pipe and listener, without waiting.
  TP_API void close();
  // Closes, and waits until every callback has fired and every thread and descriptor is gone. From
  // one of its own callbacks it only closes.
  TP_API void join();

 private:
  friend struct core::Access;

  const std::shared_ptr<core::ContextState> state_;
};

namespace detail {

TP_API std::shared_ptr<Context> makeDefaultContext(ContextOptions opts);

// Has makeContext call `registerBackends`. tensorpipe_cuda.h and tensorpipe_hip.h use it.
TP_API bool addDefaultBackends(void (*registerBackends)(Context&));

}  // namespace detail

// A context with every backend at a sensible priority; the GPU ones if the program includes their
// header. Given no key, each of its listeners makes one, which its URL carries.
// It is a template so that a makeContext of the program's own is preferred.
template <class = void>
std::shared_ptr<Context> makeContext(ContextOptions opts = ContextOptions()) {
  return detail::makeDefaultContext(std::move(opts));
}

}  // namespace tensorpipe
