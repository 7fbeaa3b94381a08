#pragma once

#include <optional>

#include <tensorpipe/core/exposures.h>
#include <tensorpipe/core/inbox.h>
#include <tensorpipe/core/outbox.h>

namespace tensorpipe::core {

// What a side with these limits and routes tells its peer.
wire::Terms termsOf(const Limits& limits, const std::vector<RouteSpec>& routes);

// One end of a pipe after the handshake, as a state machine with no clock or thread. It moves bytes
// only through the stream that it is given, and only inside its own calls.
class Protocol {
 public:
  Protocol(Surroundings& surroundings, const Limits& limits) : link_(surroundings, limits) {}

  // Operations may come before this. The stream must stay until finished() and a last poll.
  void establish(wire::Stream& stream, const std::vector<RouteSpec>& routes,
                 const wire::Terms& peer);

  // `polled` promises a call of poll, whatever this leaves in the stream.
  void submit(Op& op, bool polled);
  // Finishes it with CancelledError if it has not started.
  bool withdraw(Op& op);

  // Reads and writes about `budget` bytes at most. Returns whether anything happened.
  bool poll(size_t budget = tuning::kBytesPerTurn);
  // Acts on what has happened since the last time, and writes about `budget` bytes at most.
  void flush(size_t budget = tuning::kBytesPerTurn);
  // Before the owner stops polling: takes in even what no read is waiting for. Returns whether
  // anything happened; if not, polling is needed again only for what interest() names.
  bool rest();
  transport::Connection::Interest interest() const;
  // Whether flush has left work that only polling will finish.
  bool needsPolling() const;

  // Ends it. The peer is told, and the operations fail once nothing touches their buffers.
  void close();
  void fail(const Error& error);

  bool established() const { return stream_ != nullptr; }
  const Error& error() const { return error_; }
  // It has failed, and so have all its operations. Its channels are gone.
  bool finished() const { return finished_; }
  // The peer has said its last, or the stream has ended.
  bool peerEnded() const { return static_cast<bool>(peerError_); }
  uint64_t bytesReceived() const { return stream_ ? reader_->received() : 0; }
  // Held buffers are on their way over the stream.
  bool expectsBulk() const { return link_.bulk.expecting(); }
  bool allWritten() const { return link_.writer.empty(); }

  channel::Channel* channel(std::string_view kind) const;
  void report(PipeInfo& info) const;

 private:
  // Reading frames: protocol_input.cc.
  void receive(size_t budget);
  Error receiveForNewRead(bool polled);
  Error receiveFrame(bool maySpill, bool& stalled);
  Error dispatch(wire::Header header, std::string_view head);
  template <class Frame, class Handle>
  Error handle(std::string_view head, Handle handler);
  void endInput(const Error& error);

  void submitWrite(Op& op, bool polled);
  void guess();
  void submitRead(Op& op, bool polled);
  void submitOther(Op& op);
  bool exchangeBytes(size_t budget, bool hasOutput);
  void send(size_t budget);
  void settle();
  void settleAfterError();
  void failWritesOnceReadsRest();
  void finishWith(Op& op, const Error& error);
  void stop(const Error& error, const std::string& reason);

  Link link_;
  Outbox outbox_{link_};
  Exposures exposures_{link_};
  Pulls pulls_{link_};
  Uploads uploads_{link_};
  Loans loans_{link_};
  Inbox inbox_{link_, pulls_, uploads_, loans_};
  Fifo<Op*> awaitingReady_;

  wire::Stream* stream_ = nullptr;
  std::optional<wire::FrameReader> reader_;
  bool bodyIsData_ = false;
  // The owner wanted to rest, and no read has come since.
  bool draining_ = false;
  // The message whose load the next poll is to guess.
  std::optional<uint64_t> toGuess_;
  // The last read was a readDescriptor, and no poll has been idle since.
  bool mayPrepare_ = false;
  uint64_t steps_ = 0;
  size_t writesSinceFlush_ = 0;
  // Writes have lately come several to a flush, and are worth batching.
  bool batching_ = false;

  // How the peer ended. Messages that it sent before can still be read.
  Error peerError_;
  bool checkingReads_ = false;
  // A callback has been given peerError_, so no later one may succeed.
  bool callbacksFail_ = false;
  Error error_;
  bool finished_ = false;
};

}  // namespace tensorpipe::core
