#pragma once

#include <deque>
#include <list>

#include <tensorpipe/core/pipe.h>

#include "arrival.h"
#include "request.h"

namespace tensorpipe::python {

class Receive;

// The incoming side of a pipe. It matches messages with receives, in order within each tag. A
// message is left in the library, where it pushes back on the sender, until a receive wants it,
// wants one behind it, or a blocked send needs it out of the way.
class Inbox final : public Source {
 public:
  explicit Inbox(std::shared_ptr<Pipe> pipe) : pipe_(std::move(pipe)) {}
  ~Inbox() override;

  bool greeted() const { return greeted_; }
  bool peerAllowsPickle() const { return peerAllowsPickle_; }
  size_t spilledBytes() const { return spilledBytes_; }

  // Closes the pipe, and drops the messages that no receive has.
  void close();

 private:
  friend class Receive;

  // A message that no caller has yet.
  struct Held {
    enum class State { kDescribed, kFilling, kFilled };

    explicit Held(Descriptor& descriptor) : arrival(descriptor) {}

    Arrival arrival;
    uint64_t sequence = 0;
    State state = State::kDescribed;
    // Whether it counts towards the spill.
    bool spilled = false;
    // Whether a receive has already raised for its content.
    bool refused = false;
    // The receives that become ready when it is filled.
    std::vector<std::shared_ptr<Receive>> followers;
  };

  // What waits under one tag. After matching, one of the two is empty.
  struct Lane {
    std::deque<std::shared_ptr<Held>> messages;
    std::list<std::shared_ptr<Receive>> receives;
  };

  void makeProgress() override;
  bool finishStep();
  void onDescribed();
  void onFilled(const Error& error);
  bool matchOne();
  void serve(const std::shared_ptr<Receive>& receive, const std::shared_ptr<Held>& held);
  bool startNextStep();
  bool spillHead();
  void startFilling(Message& message);
  void failWaiting(const py::object& failure);

  void post(const std::shared_ptr<Receive>& receive, bool first);
  void unpost(Receive& receive);
  void putBack(const std::shared_ptr<Held>& held);
  void withdraw(const std::shared_ptr<Held>& held);
  void setSpilled(Held& held, bool spilled);

  const std::shared_ptr<Pipe> pipe_;
  Descriptor descriptor_;
  // The message that the library has described or is filling.
  std::shared_ptr<Held> head_;
  std::map<int64_t, Lane> lanes_;
  // The tags whose lanes may have a match, or be empty.
  std::vector<int64_t> stirred_;
  size_t waiting_ = 0;
  uint64_t sequence_ = 0;
  size_t spilledBytes_ = 0;
  // The exception that says why no further message will come.
  py::object end_;
  bool greeted_ = false;
  bool peerAllowsPickle_ = false;
  bool closed_ = false;
};

class Receive final : public Request, public std::enable_shared_from_this<Receive> {
 public:
  enum class Aim {
    kTake,
    kPeek,
    // The others give None. They are ready when there is a message or there will be none, when the
    // peer has greeted, and when an abandoned receive's buffers are free.
    kNotice,
    kGreeting,
    kRelease,
  };

  static std::shared_ptr<Receive> start(std::shared_ptr<Inbox> inbox, Aim aim, int64_t tag,
                                        Wish wish = {});
  Receive(std::shared_ptr<Inbox> inbox, Aim aim, int64_t tag, Wish wish)
      : inbox_(std::move(inbox)), aim_(aim), tag_(tag), wish_(std::move(wish)) {}

  Source& source() override { return *inbox_; }
  void notify(const std::shared_ptr<Doorbell>& doorbell, py::object token) override;
  py::object take() override;
  bool cancel() override;
  std::shared_ptr<Request> abandon() override;

 private:
  friend class Inbox;

  py::object deliver();
  bool usesCallersBuffers() const;
  void fail(py::object failure);

  const std::shared_ptr<Inbox> inbox_;
  const Aim aim_;
  const int64_t tag_;
  Wish wish_;
  // Its place among its lane's receives, while it waits for a message.
  std::optional<std::list<std::shared_ptr<Receive>>::iterator> posted_;
  std::shared_ptr<Inbox::Held> held_;
  py::object failure_;
};

// No message has it. Receives that wait for the greeting stand under it.
constexpr int64_t kGreetingTag = INT64_MIN;

}  // namespace tensorpipe::python
