// What the blocking calls take and return.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe {

namespace core {
class Op;
struct Access;
}  // namespace core

// How long a blocking call may wait. Zero takes only what is ready.
using Timeout = optional<std::chrono::nanoseconds>;
inline constexpr Timeout kForever = nullopt;

// An operation that goes on in the background. Until it is done it owns the buffers, and the
// message, descriptor or pipe that it was told to fill. Its calls may come from any thread.
class TP_API Operation {
 public:
  Operation() = default;
  Operation(Operation&& other) noexcept
      : op_(std::exchange(other.op_, nullptr)), owner_(std::move(other.owner_)) {}
  Operation& operator=(Operation&& other) noexcept;

  // Dropping it hands the buffers back: an operation that has not started is withdrawn, and one
  // that has is ended by closing its pipe. Wait for it or detach it instead.
  ~Operation() {
    if (op_) drop();
  }

  // Whether it refers to an operation. The other calls need that.
  explicit operator bool() const { return op_ != nullptr; }

  bool done() const;

  // Runs the engine until it is done, and returns its result; or TimeoutError, and it goes on.
  Error wait(Timeout timeout = kForever) const;

  // Withdraws it if it has not started. It is then done, with CancelledError.
  bool cancel() const;

  // Calls back once it is done, like any callback of its context. At most once an operation.
  void whenDone(std::function<void(const Error&)> callback) const;

  // Lets it finish with nobody waiting. `buffers` is kept until then. This becomes empty.
  void detach(std::shared_ptr<void> buffers);

  // Runs the engine until one of them is done. All are of one context. Returns false on timeout.
  static bool waitForAny(const std::vector<const Operation*>& operations,
                         Timeout timeout = kForever);

 private:
  friend struct core::Access;

  void drop();

  core::Op* op_ = nullptr;
  std::shared_ptr<void> owner_;
};

// The result of a blocking call.
struct [[nodiscard, gnu::visibility("default"), gnu::abi_tag("tp1")]] Outcome {
  Error error;
  // Set after a TimeoutError if the operation had started. Otherwise a timeout has withdrawn it.
  Operation pending;

  bool ok() const {
    return !error;
  }
  bool timedOut() const {
    return error.isOfType<TimeoutError>();
  }

  // Throws Exception unless ok.
  void check() const {
    if (error) throw Exception(error);
  }
};

}  // namespace tensorpipe
