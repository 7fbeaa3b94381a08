// What a channel implements, and what its pipe offers it.
//
// Every channel is a one-sided read. The receiver picks a channel and asks the sender for some
// buffers. The sender exposes them chunk by chunk, the receiver pulls each chunk, and the sender
// withdraws it. Ordering, chunking, acknowledgement and falling back are the pipe's work.
#pragma once

#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/chunk.h>
#include <tensorpipe/common/info.h>
#include <tensorpipe/common/loan.h>
#include <tensorpipe/transport/connection.h>

namespace tensorpipe::channel {

// The buffers of one message that go from one device to one device, as the receiver sees them.
struct Load {
  const Device& source;
  Place target;
  size_t bytes;
  size_t pieces;
  // Whether the source is memory of the shareable allocator.
  bool shareable = false;

  bool sourceOnHost() const { return source.type == "cpu"; }
  bool hostToHost() const { return sourceOnHost() && target.accelerator == nullptr; }
};

// How a sender cuts a load.
struct Pace {
  size_t chunkBytes = std::numeric_limits<size_t>::max();
  // Chunks of this channel that one pipe has exposed at a time.
  size_t window = 16;
};

// The pipe, as one of its channels sees it. It outlives the channel. Its calls never call back
// into the channel before they return.
class Host {
 public:
  using Joined = std::function<void(const Error&, std::shared_ptr<transport::Connection>)>;
  // Dropping it cancels what it was returned for.
  using Pending = std::shared_ptr<void>;

  virtual loop::Engine& engine() = 0;
  // The pipe's connection, for its socket and for passing descriptors. Never read or write it.
  virtual transport::Connection& connection() = 0;
  virtual Endpoint endpoint() const = 0;

  // Reaches the peer's channel in order with all else on the pipe. A note sent while the channel
  // is being opened arrives before the first message.
  virtual void note(std::string_view bytes) = 0;
  // Sends the notes so far now, and not when the channel's call has returned.
  virtual void hurry() {}

  // Bulk bytes on the pipe's own connection. The receiver must expect them before they are sent.
  virtual void sendBytes(const Chunk& chunk) = 0;
  virtual void expectBytes(const Chunk& chunk, Done done) = 0;
  // After these the chunk's memory is not touched, and `done` is not called.
  virtual void stopSending(const Chunk& chunk) = 0;
  virtual void stopExpecting(const Chunk& chunk) = 0;

  // Further connections to the same peer, authenticated like the first. The listening side gives
  // out a ticket, with which the connecting side dials any number. A null transport means the
  // transport and address that the pipe was dialled with. The connections come started.
  virtual Error issueTicket(Joined joined, std::string& ticket, Pending& pending) = 0;
  virtual Pending join(transport::Context* transport, const std::string& address,
                       const std::string& ticket, Joined joined) = 0;

 protected:
  ~Host() = default;
};

// One pipe's use of one way to move bytes, in both directions. It belongs to the engine's holder.
// A callback fires exactly once, on the engine, inside the call or later. A chunk stays valid
// until its last callback: withdraw's, pull's, or that of a failed expose. The channel is destroyed
// only when no callback is owed.
class Channel {
 public:
  using Exposed = std::function<void(const Error&, std::string locator)>;

  virtual ~Channel() = default;

  // Receiver: why it will not carry this load, or nothing if it will try.
  virtual std::string refusal(const Load& load) = 0;

  // Sender: `whole` is the load.
  virtual Pace pace(const Chunk& /*whole*/) { return {}; }

  // Sender: lets the peer read the chunk. The locator tells it how. After an error, the receiver
  // tries its next route.
  virtual void expose(const Chunk& chunk, Exposed exposed) = 0;

  // Sender: true if exposing takes long enough to be started on a guess. A load like the last is
  // then exposed as soon as its message has left, and abandoned if the receiver asks otherwise.
  virtual bool gainsByGuessing() const { return false; }
  // Sender: such a message is about to leave. `whole` has no pieces yet.
  virtual void beforeGuess(const Chunk& /*whole*/) {}
  // Sender: the receiver has asked for the chunk, which is no longer a guess.
  virtual void guessWasRight(const Chunk& /*chunk*/) {}

  // Sender: ends an exposure. After `done`, nothing reads the chunk's memory, or what reads it is
  // not delivered. If the chunk is abandoned, the peer may be in the middle of pulling it.
  virtual void withdraw(const Chunk& chunk, std::function<void()> done) = 0;

  // Receiver: fills the chunk. The locator is the peer's word, and valid only in the call. After
  // `done`, nothing writes to the chunk's memory. After an error, the next route is tried.
  virtual void pull(const Chunk& chunk, std::string_view locator, Done done) = 0;

  // Receiver: like pull, for lent tensors. There is no next route.
  virtual void collect(const Chunk& /*chunk*/, const Claim& /*claim*/, const Done& done) {
    done(describe<RouteError>("this channel does not lend"));
  }

  // The chunk, which is being exposed or pulled, has just been marked abandoned.
  virtual void abandon(const Chunk& /*chunk*/) {}

  // A note from the peer's channel. An error fails the pipe.
  virtual Error onNote(std::string_view /*bytes*/) { return {}; }

  // False if a chunk's id is all that pull needs, and expose cannot fail or wait. A load is then
  // one chunk, and is pulled without waiting for the sender, which saves a round trip.
  virtual bool needsLocator() const { return true; }

  // True if a pull of this length cannot tell that the sender withdrew meanwhile. The read then
  // waits for the sender to confirm that it had not.
  virtual bool needsConfirmation(size_t /*bytes*/) const { return false; }

  // Adds its counters.
  virtual void report(PipeInfo& /*info*/) const {}
};

// The refusal of every channel that moves only host memory.
inline std::string unlessHostToHost(const Load& load) {
  return load.hostToHost() ? "" : "it moves only CPU memory";
}

// The context of a channel that shares nothing between pipes.
template <class TChannel>
class PlainContext : public Context {
 public:
  explicit PlainContext(std::string kind) : kind_(std::move(kind)) {}
  std::string kind() const override { return kind_; }
  std::unique_ptr<Channel> open(Host& host) override { return std::make_unique<TChannel>(host); }

 private:
  std::string kind_;
};

}  // namespace tensorpipe::channel
