#pragma once

#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

// A pipe's writes, from the call to the callback: their order, their frames and their credit.
class Outbox {
 public:
  explicit Outbox(Link& link) : link_(link) {}

  void setTerms(const wire::Terms& peer);
  void add(Op& op) { queued_.push(&op); }
  bool withdraw(Op& op) { return queued_.remove(&op); }

  // Queues the next message's frame. False if there is none, or it must wait.
  bool feedOne();
  // In place of add, for a frame with nothing ahead of it. False if it must be added.
  bool sendAtOnce(Op& op, wire::Stream& stream);
  Error onCredit(const wire::Credit& credit);

  // Null unless that message has been sent and its write is not done.
  Op* sent(uint64_t sequence) {
    return sequence - finished_ < sent_.size() ? sent_[sequence - finished_] : nullptr;
  }

  // Finishes the writes that are delivered.
  void settle(wire::Stream& stream);
  // The caller's mistake that the pipe must fail with, once the earlier writes are done.
  const Error* mistake() const {
    const Op* op = TP_UNLIKELY(!queued_.empty()) && sent_.empty() ? queued_.front() : nullptr;
    return op && op->error ? &op->error : nullptr;
  }
  // Nothing may be touching their buffers. Returns whether one was of the callback API.
  bool failAll(const Error& error);

  bool empty() const { return queued_.empty() && sent_.empty(); }
  bool awaitsPeer() const {
    return heldMessages_ > 0 || (TP_UNLIKELY(!queued_.empty()) && !hasCredit());
  }
  bool awaitsDelivery() const { return awaitsDelivery_; }
  void report(PipeInfo& info) const;

 private:
  bool hasCredit() const { return unread_ < peer_.unreadBytes; }
  Error checkTerms(const Op& op) const;
  void noteStart(Op& op) const;
  void noteSent(Op& op);

  Link& link_;
  wire::Terms peer_;
  Fifo<Op*> queued_;
  Fifo<Op*> sent_;
  uint64_t finished_ = 0;
  uint64_t delivered_ = 0;
  // Bytes of message frames that the peer has not given back as credit.
  size_t unread_ = 0;
  size_t heldMessages_ = 0;
  bool awaitsDelivery_ = false;
};

}  // namespace tensorpipe::core
