#pragma once

#include <list>

#include <tensorpipe/common/loan.h>
#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

// The receiver's side of lent tensors. It has the lending channel copy them, or make views of them.
// The sender has no part in that, and may be gone.
class Loans {
 public:
  explicit Loans(Link& link) : link_(link) {}

  // Each claim is one of the operation's jobs.
  void begin(Op& op, const wire::Layout& layout);

  void advance() {
    if (TP_UNLIKELY(!idle())) running_.remove_if([](const Job& job) { return job.done; });
  }
  void abandonAll();
  bool idle() const { return running_.empty(); }

 private:
  struct Job {
    Op& op;
    // Index of the sender's device.
    uint16_t source;
    Chunk target;
    Claim claim;
    bool done = false;
  };

  channel::Channel* lendingChannel() const;
  void finish(Job& job, const Error& error);

  Link& link_;
  std::list<Job> running_;
};

}  // namespace tensorpipe::core
