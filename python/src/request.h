// Pending work, and the ways to wait for it.
//
// A Source (a pipe's incoming side, a listener, one send) moves forward in advance(), which needs
// the GIL, and between advances waits for one Step of the library. A Request is a caller's claim on
// what a source will yield. A blocking caller waits for the step itself, and so runs the library's
// engine. For any other, the step rings a Doorbell, and whoever answers that advances the source.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <tensorpipe/core/operation.h>
#include <tensorpipe/os/fd.h>
#include <tensorpipe/share/lease.h>

#include "interpreter.h"

namespace tensorpipe::python {

class Source;

// A descriptor that an event loop or a thread watches.
class Doorbell {
 public:
  Doorbell();

  int fileno() const { return bell_.get(); }
  // Any thread.
  void ring(std::weak_ptr<Source> source);
  void announce(py::object token);
  // Advances the sources that rang. Returns the tokens of the requests that became ready.
  py::list answer();

 private:
  os::Fd bell_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Source>> due_;
  std::vector<py::object> tokens_;
  bool answering_ = false;
};

// An operation of the library, or a lease.
class Step {
 public:
  explicit Step(Operation operation) : operation_(std::move(operation)) {}
  explicit Step(share::Lease lease) : lease_(std::move(lease)) {}
  ~Step();

  const Operation& operation() const { return operation_; }
  bool done() const { return operation_ ? operation_.done() : lease_.done(); }
  // Once it is done.
  Error result() const { return wait(std::chrono::nanoseconds(0)); }
  Error wait(std::chrono::nanoseconds timeout) const {
    return operation_ ? operation_.wait(timeout) : lease_.wait(timeout);
  }

  void ringWhenDone(const std::shared_ptr<Doorbell>& doorbell, const std::weak_ptr<Source>& source);

 private:
  struct Audience;

  Operation operation_;
  share::Lease lease_;
  std::shared_ptr<Audience> audience_;
};

class Source : public std::enable_shared_from_this<Source> {
 public:
  virtual ~Source() = default;

  // Goes as far as it can without waiting. A source hands its errors to its requests.
  void advance();
  // Null if it waits for nothing, or while it is advancing.
  std::shared_ptr<Step> step() const { return advancing_ ? nullptr : step_; }

  // While a doorbell has watched more often than unwatched, each step rings it.
  void watch(const std::shared_ptr<Doorbell>& doorbell);
  void unwatch(const std::shared_ptr<Doorbell>& doorbell);

  bool inherited() const { return generation_ != os::forkGeneration(); }
  // Raises in a forked child.
  void checkProcess() const;

 protected:
  // It may run Python code, and so let other threads add and cancel requests, but not itself.
  virtual void makeProgress() = 0;

  std::shared_ptr<Step> step_;

 private:
  void arm();

  const unsigned generation_ = os::forkGeneration();
  std::map<std::shared_ptr<Doorbell>, size_t> watchers_;
  bool advancing_ = false;
  bool again_ = false;
};

// Makes a source that a forked child does not destroy, as its library objects are the parent's.
template <class T, class... Args>
std::shared_ptr<T> makeSource(Args&&... args) {
  return std::shared_ptr<T>(new T(std::forward<Args>(args)...), [](T* source) {
    if (!source->inherited()) delete source;
  });
}

class Request {
 public:
  virtual ~Request() = default;

  virtual Source& source() = 0;

  bool ready() const { return ready_; }
  bool poll();
  // Returns whether it is ready. Throws what a signal handler raises.
  virtual bool wait(const Deadline& deadline);
  // Hands `token` to the doorbell once it is ready.
  virtual void notify(const std::shared_ptr<Doorbell>& doorbell, py::object token);

  // Says that a caller waits for it elsewhere than in wait(). That holds until it is done or
  // abandoned, as nothing tells when a caller who polls has lost interest. See Spill.
  virtual void demand() {}

  // Once, when it is ready: the result, or its error. Null if it has gone back to waiting.
  virtual py::object take() = 0;
  // Withdraws it, unless the library is using the caller's buffers.
  virtual bool cancel() = 0;
  // Gives up on it. Returns the request that tells when the buffers are free, or null if they are.
  virtual std::shared_ptr<Request> abandon() = 0;

  // Waits and takes. An exception that ends the wait has `pending`: None, or a Future.
  py::object finish(const Deadline& deadline, const char* awaited);

  void markReady();

 protected:
  void markWaiting() { ready_ = false; }
  // Ends the notification.
  void forget();

 private:
  bool ready_ = false;
  std::shared_ptr<Doorbell> doorbell_;
  py::object token_;
};

// Waits until one of them is ready. They wait for operations, not for leases.
bool waitForAny(const std::vector<std::shared_ptr<Request>>& requests, const Deadline& deadline);

// A function of tensorpipe/_futures.py.
py::object futuresHelper(const char* name);

}  // namespace tensorpipe::python
