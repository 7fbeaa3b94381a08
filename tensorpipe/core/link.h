// What the parts of a pipe's protocol share.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/common/fifo.h>
#include <tensorpipe/core/bulk.h>
#include <tensorpipe/core/op.h>

namespace tensorpipe::core {

// The world around a Protocol. None of its calls comes back into the protocol before it returns.
class Surroundings {
 public:
  // The operation is done, with op.error.
  virtual void finish(Op& op) = 0;
  // Protocol::flush must be called soon.
  virtual void requestFlush() = 0;
  // Calls `task` after the callbacks of the operations that have finished so far.
  virtual void defer(std::function<void()> task) = 0;

  // Only for channels: see channel::Host.
  virtual loop::Engine& engine() = 0;
  virtual transport::Connection& connection() = 0;
  virtual channel::Endpoint endpoint() const = 0;
  virtual Error issueTicket(channel::Host::Joined joined, std::string& ticket,
                            channel::Host::Pending& pending) = 0;
  virtual channel::Host::Pending join(transport::Context* transport, const std::string& address,
                                      const std::string& ticket, channel::Host::Joined joined) = 0;

 protected:
  ~Surroundings() = default;
};

// A channel that a context offers to its pipes.
struct RouteSpec {
  std::string name;
  std::string kind;
  std::shared_ptr<channel::Context> context;
  // Why it cannot work here.
  std::string problem;
};

class Link;

// One pipe's instance of a channel.
class Route final : public channel::Host {
 public:
  Route(Link& link, const RouteSpec& spec, const std::vector<std::string>& peerKinds);

  void passOver(std::string reason);

  loop::Engine& engine() override;
  transport::Connection& connection() override;
  channel::Endpoint endpoint() const override;
  void note(std::string_view bytes) override;
  void hurry() override;
  void sendBytes(const Chunk& chunk) override;
  void expectBytes(const Chunk& chunk, Done done) override;
  void stopSending(const Chunk& chunk) override;
  void stopExpecting(const Chunk& chunk) override;
  Error issueTicket(Joined joined, std::string& ticket, Pending& pending) override;
  Pending join(transport::Context* transport, const std::string& address, const std::string& ticket,
               Joined joined) override;

  const std::string kind;
  // In the peer's list.
  uint32_t peerIndex = 0;
  // Null if either side lacks it, and once the pipe has ended.
  std::unique_ptr<channel::Channel> channel;
  PipeInfo::Route report;

  // Sender: chunks that are exposed, and loads that wait for room in the channel's window.
  size_t exposed = 0;
  Fifo<uint64_t> waitingLoads;

 private:
  Link& link_;
};

class Link {
 public:
  Link(Surroundings& surroundings, const Limits& limits)
      : surroundings(surroundings), limits(limits) {}

  template <class Frame>
  TP_OUT_OF_LINE void send(const Frame& frame) {
    if (!open) return;
    writer.add(frame);
    surroundings.requestFlush();
  }

  // Null unless the peer may use the route that it names.
  Route* routeAt(uint32_t index) const {
    return index < routes.size() && routes[index]->channel ? routes[index].get() : nullptr;
  }

  Surroundings& surroundings;
  const Limits limits;
  // Whether frames can be sent.
  bool open = false;
  wire::FrameWriter writer;
  Bulk bulk{writer};
  // Best first.
  std::vector<std::unique_ptr<Route>> routes;
  PipeInfo::Route inlined{"inline"};
  PipeInfo::Route lent{"lent"};
};

// Counts a message's own frame, in one direction.
inline void countFrame(Link& link, PipeInfo::Traffic PipeInfo::Route::*direction,
                       const wire::Layout& layout, size_t held) {
  (link.inlined.*direction).buffers += layout.count - layout.tokens.size() - held;
  (link.inlined.*direction).bytes += layout.inlineBytes;
  (link.lent.*direction).buffers += layout.tokens.size();
  (link.lent.*direction).bytes += layout.lentBytes;
}

}  // namespace tensorpipe::core
