// A record of each send and receive, for applications that subscribe. See docs/tracing.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <tensorpipe/common/error.h>

namespace tensorpipe::trace {

enum class Direction : bool { kSend, kReceive };

struct TP_API Activity {
  using Time = std::chrono::steady_clock::time_point;

  Direction direction = Direction::kSend;
  // The same at both ends of a pipe. With `dialled` and `sequence` it ties a send to its receive.
  uint64_t pipe = 0;
  // Whether this end called connect.
  bool dialled = false;
  std::string remoteName;
  // The message's number in its direction of the pipe.
  uint64_t sequence = 0;
  size_t tensors = 0;
  // Of its payloads and tensors.
  uint64_t bytes = 0;
  // What carried them, by the names of PipeInfo::routes, joined with "+".
  std::string route;
  // When the call was made, when the pipe began to move the message, and when it had finished.
  Time queued;
  Time started;
  Time done;
  Error error;
};

// Calls back once for each send and receive of this process that is queued from now on, when it is
// done. Calls never overlap. They hold up the pipe's context, so they should be short; they must
// not throw, or use a context or a pipe. A forked child inherits no subscription.
class TP_API Subscription {
 public:
  using Callback = std::function<void(const Activity&)>;

  Subscription() = default;
  explicit Subscription(Callback callback);

  // As destroying it does. No call begins afterwards, and one on another thread is waited for.
  void cancel() { entry_.reset(); }

 private:
  struct Entry;
  struct End {
    TP_API void operator()(Entry* entry) const;
  };

  std::unique_ptr<Entry, End> entry_;
};

}  // namespace tensorpipe::trace
