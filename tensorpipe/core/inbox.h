#pragma once

#include <tensorpipe/core/loans.h>
#include <tensorpipe/core/pulls.h>
#include <tensorpipe/core/uploads.h>

namespace tensorpipe::core {

// A pipe's reads. A message that a read is waiting for goes from the stream straight into the
// reader's buffers. Others are spilled here, as raw frames, when the stream must be drained.
class Inbox {
 public:
  Inbox(Link& link, Pulls& pulls, Uploads& uploads, Loans& loans)
      : link_(link), pulls_(pulls), uploads_(uploads), loans_(loans) {}

  // Before the first frame.
  void attach(wire::FrameReader& reader) { reader_ = &reader; }

  // An operation that takes or describes the next message.
  void add(Op& op) { waiting_.push(&op); }
  // The read of the message that has been described. On an error it is only kept, to be failed.
  Error addRead(Op& op);
  bool withdraw(Op& op) { return waiting_.remove(&op); }

  // Checks a message's header, before its head takes any memory.
  Error admit(wire::Header header) const;
  // Whether the stream's next message, or the rest of its current one, would need no spilling.
  bool wantsMessage() const { return !hasMessage_ && !hasSpill() && TP_LIKELY(!waiting_.empty()); }
  bool wantsBody() const { return filling_ != nullptr && !hasSpill(); }

  Error onMessage(wire::Header header, std::string_view head);
  size_t readBody(size_t most);

  // The time until the next message is free, so a lone readDescriptor is prepared now.
  void prepareForMessage() {
    if (!wantsMessage() || waiting_.size() > 1 || waiting_.front()->kind != Op::Kind::kDescribe)
      return;
    decoder_.prepare(waiting_.front()->descriptor);
  }

  // Gives the waiting operations what has been spilled.
  Error serve();
  // Finishes the reads that are complete.
  void settle();
  // The error that the pipe must fail with, once the earlier reads are done.
  const Error* failure() const {
    const Op* op = TP_LIKELY(reading_.empty()) ? nullptr : reading_.front();
    return op && op->jobs == 0 && op->error ? &op->error : nullptr;
  }

  // Gives up the message that is being read from the stream, which will bring no more.
  void cutOff(const Error& error);
  // Nothing may be touching their buffers.
  void failAll(const Error& error);

  bool idle() const { return waiting_.empty() && reading_.empty(); }
  // A read has its message, and is not done.
  bool busy() const { return !reading_.empty(); }
  // A read waits for a message that has not arrived, and all earlier ones are done.
  bool starved() const { return !waiting_.empty() && reading_.empty() && !hasMessage_; }
  // Grows whenever an operation finishes.
  uint64_t finishedOps() const { return finishedOps_; }
  void trim();
  void report(PipeInfo& info) const;

 private:
  const wire::Layout& layout() const { return decoder_.layout(); }
  bool hasSpill() const { return TP_UNLIKELY(!spill_.empty()); }
  Error open(wire::Header header, std::string_view head);
  Error serveAll();
  void offerMessage();
  void copyDescriptor(Op& peek) const;
  Error makeRoom(Op& op);
  Error checkFit(const Op& op) const;
  void fillResult(Op& op);
  void beginRead(Op& op);
  bool bodyIsAtHand(const Op& op) const;
  void readAtOnce(Op& op);
  void readInSteps(Op& op);
  void endBody();
  void endFrame();
  void finish(Op& op);

  Link& link_;
  Pulls& pulls_;
  Uploads& uploads_;
  Loans& loans_;
  wire::FrameReader* reader_ = nullptr;
  Fifo<Op*> waiting_;
  Fifo<Op*> reading_;
  ByteQueue spill_;

  // The first unread message, from when its head is decoded until its body has been read.
  bool hasMessage_ = false;
  // readDescriptor has handed it out, and read must come next.
  bool described_ = false;
  // Its descriptor is not here, but in the readDescriptor that was waiting for it.
  bool decodedInPlace_ = false;
  Descriptor descriptor_;
  wire::DescriptorDecoder decoder_{link_.limits};
  size_t frameLength_ = 0;
  size_t bodyLeft_ = 0;
  Op* filling_ = nullptr;
  Cursor cursor_;

  uint64_t nextSequence_ = 0;
  uint64_t received_ = 0;
  uint64_t finishedOps_ = 0;
  // Bytes of message frames that have not been given back as credit, and those of them that could.
  size_t uncredited_ = 0;
  size_t consumed_ = 0;
};

}  // namespace tensorpipe::core
