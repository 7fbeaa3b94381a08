#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <utility>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe::share {

struct LeaseState;

// The lender's hold on what one message lent. It is done when the receiver has let go of every
// view, has died, or can no longer receive the message. It outlives the pipe and the context.
// Dropping it changes nothing. Copies refer to the same lease, and any thread may use them.
class TP_API Lease {
 public:
  // It has lent nothing, and is done.
  Lease() = default;
  explicit Lease(std::shared_ptr<LeaseState> state) : state_(std::move(state)) {}

  // How many of the message's tensors were lent. The others are copied.
  size_t tensors() const;

  bool done() const;

  // TimeoutError if it is not done in time. With no timeout it waits for as long as it takes.
  Error wait(optional<std::chrono::nanoseconds> timeout = nullopt) const;

  // Calls back once it is done: inside this call, or later on a thread of the library.
  void whenDone(std::function<void()> callback) const;

  // For a message that was not sent after all: takes back what the receiver has not yet taken.
  void withdraw() const;

 private:
  std::shared_ptr<LeaseState> state_;
};

}  // namespace tensorpipe::share
