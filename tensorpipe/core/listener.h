#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/core/operation.h>

namespace tensorpipe {

namespace core {
class ListenerState;
}

class Pipe;

// Accepts pipes on one or more URLs. Only peers that completed the handshake are handed out.
class TP_VISIBLE Listener final {
 public:
  using accept_callback_fn = std::function<void(const Error&, std::shared_ptr<Pipe>)>;

  // Listeners come from Context::listen.
  TP_API explicit Listener(std::shared_ptr<core::ListenerState> state);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  // Closes it. Pipes that it has handed out stay open.
  TP_API ~Listener();

  // Calls back once, with the next pipe.
  TP_API void accept(accept_callback_fn fn);

  // Blocking, and the same without the wait. See Pipe.
  TP_API Outcome accept(std::shared_ptr<Pipe>& pipe, Timeout timeout = kForever);
  TP_API Operation startAccept(std::shared_ptr<Pipe>& pipe);

  // The bound address of each transport that listen was given.
  TP_API const std::map<std::string, std::string>& addresses() const;
  // Throws std::invalid_argument for any other transport.
  TP_API const std::string& address(const std::string& transport) const;

  // What to pass to connect. It carries the key, if that came in a URL or the listener made it.
  // With no transport named, it is for the first URL that listen was given.
  TP_API std::string url(const std::string& transport = {}) const;

  TP_API void close();

 private:
  const std::shared_ptr<core::ListenerState> state_;
};

}  // namespace tensorpipe
