#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "request.h"
#include "tuning.h"

namespace tensorpipe::python {

class Send;

// The process's allowance for messages that were received before anybody asked for them. While a
// send is blocked, every pipe takes its messages in: the peer that does not read ours may itself be
// blocked in a send to us, or to a third side that is. A send that nobody has waited for is not
// blocked: its caller may yet receive, and in place.
class Spill {
 public:
  // A forked child gets its own.
  static Spill& get();

  void add(const std::shared_ptr<Source>& inbox);
  void remove(Source& inbox, size_t spilledBytes);

  // Runs Python code the first time.
  void startBackground();
  // Has the background thread press for a send that is still going on after kSendPatience.
  void pressSoon(std::weak_ptr<Send> send);
  // The background thread's part. Returns the milliseconds until it is due again, if it is.
  std::optional<double> tend();

  // Each blocked send presses once, after startBackground(), and relaxes when it is over.
  void press();
  void relax();
  bool pressed() const { return pressure_ > 0; }
  // Lets the pipes go on that had stopped for want of room.
  void stir();

  // A pipe may always hold one message, so that no other pipe can starve it.
  bool hasRoom(size_t pipesBytes) const { return pipesBytes == 0 || bytes_ < limit(); }
  [[noreturn]] static void raiseFull();
  void count(int64_t bytes) { bytes_ += bytes; }

  size_t bytes() const { return bytes_; }
  static size_t& limit();

 private:
  struct Demand {
    Deadline patience;
    std::weak_ptr<Send> send;
  };

  std::vector<std::shared_ptr<Source>> inboxes() const;

  std::map<Source*, std::weak_ptr<Source>> inboxes_;
  // The background thread's, once a send has had to wait.
  std::shared_ptr<Doorbell> doorbell_;
  // Oldest first.
  std::deque<Demand> demands_;
  Deadline nextStir_{tuning::kStirInterval};
  size_t pressure_ = 0;
  size_t bytes_ = 0;
};

}  // namespace tensorpipe::python
