#pragma once

#include <cstdint>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/info.h>
#include <tensorpipe/common/limits.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/poller.h>
#include <tensorpipe/os/fd.h>
#include <tensorpipe/transport/context.h>
#include <tensorpipe/wire/stream.h>

namespace tensorpipe::transport {

// A stream to another process that an engine can sleep on. It moves no bytes until it is connected,
// and a failure to connect is a read and write error. Once started, it belongs to the engine's
// holder. Destroying it closes it.
class Connection : public wire::Stream {
 public:
  struct Interest {
    // Bytes to read.
    bool input = true;
    // Room to write.
    bool room = false;
    // undelivered() falling to zero.
    bool delivery = false;
  };

  virtual void start(loop::Engine& engine, const Limits& limits) = 0;

  // Whom to activate.
  void setUser(loop::Poller* user) { user_ = user; }

  // Arranges that the user is activated when something of interest happens or the connection
  // breaks. Returns false if that may be so already. Once readError() is set it stays quiet.
  virtual bool arm(Interest interest) = 0;
  // The user is polling. It may still be activated.
  virtual void disarm() {}

  // Whether destroying it now is sure to lose nothing that was written.
  virtual bool settled() { return undelivered() == 0; }

  // The socket that ties it to the peer, or -1.
  virtual int socket() const { return -1; }

  // Hands a copy of `fd` to the peer, which takes it by the returned number once it has heard that
  // number from us. Only a connection within one host can.
  virtual Error sendFd(int /*fd*/, uint64_t& /*number*/) { return cannotPassFds(); }
  virtual Error takeFd(uint64_t /*number*/, os::Fd& /*fd*/) { return cannotPassFds(); }
  virtual bool sharesMemory() const { return false; }

  // The peer has been authenticated, and may take up more resources than a stranger.
  virtual void trust() {}

  // A message with no more host bytes than this travels whole in its own frame.
  virtual size_t inlineBytes() const { return tuning::kInlineMessageBytes; }

  // Adds its counters.
  virtual void report(PipeInfo& /*info*/) const {}

 protected:
  void activateUser() {
    if (user_) user_->activate();
  }

 private:
  static Error cannotPassFds() {
    return describe<RouteError>("it needs the shm transport, and this pipe uses another");
  }

  loop::Poller* user_ = nullptr;
};

}  // namespace tensorpipe::transport
