#pragma once

#include <cstddef>
#include <utility>

#include <tensorpipe/common/inlining.h>
#include <tensorpipe/common/tuning.h>

namespace tensorpipe::core {

// A context's pipes that are in the middle of receiving large tensors go one at a time, each for a
// long run. Their bytes are then still in the cache when they are copied, and any other pipe waits
// behind one of them, not behind all.
class BulkTurns {
 public:
  // One pipe's part in it.
  class Ticket {
   public:
    explicit Ticket(BulkTurns& turns) : turns_(turns) {}

    // Whether the pipe may move bytes now. If so, report must follow.
    bool admit() {
      if (TP_LIKELY(!bulky_)) return true;
      if (!turns_.holder_) turns_.holder_ = this;
      return turns_.holder_ == this;
    }

    // Zero if it expects no more, or will not be polled again.
    void report(size_t moved) {
      const bool bulky = moved >= tuning::kBytesPerTurn;
      if (TP_LIKELY(!bulky && !bulky_)) return;
      turns_.bulkyPipes_ += (bulky ? 1 : 0) - (std::exchange(bulky_, bulky) ? 1 : 0);
      if (turns_.holder_ != this) return;
      turns_.run_ += moved;
      if (bulky && turns_.run_ < tuning::kBytesPerBulkRun) return;
      turns_.holder_ = nullptr;
      turns_.run_ = 0;
    }

   private:
    BulkTurns& turns_;
    bool bulky_ = false;
  };

  size_t waitingPipes() const { return bulkyPipes_ > 0 ? bulkyPipes_ - 1 : 0; }

 private:
  const Ticket* holder_ = nullptr;
  size_t run_ = 0;
  size_t bulkyPipes_ = 0;
};

}  // namespace tensorpipe::core
