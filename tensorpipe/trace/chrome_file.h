#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <unordered_map>
#include <vector>

#include <tensorpipe/os/fd.h>
#include <tensorpipe/trace/activity.h>

namespace tensorpipe::trace {

// A file of Chrome trace events, in the array form. Each record is written at once, over the
// closing bracket and with a new one: nothing waits in memory for an exit that may never be clean.
class ChromeFile {
 public:
  // Perfetto's web page cannot open much more.
  static constexpr size_t kLargestFile = size_t{1} << 30;

  explicit ChromeFile(size_t largest = kLargestFile) : largest_(largest) {}

  Error open(const std::string& path);
  void add(const Activity& activity);

  // Why it stopped recording, if it has.
  const Error& error() const { return error_; }

 private:
  // A row of the timeline. Spans on one row must not overlap.
  struct Row {
    unsigned id;
    Activity::Time busyUntil;
  };

  // The rows of one direction of one end of a pipe.
  using Rows = std::vector<Row>;

  Row& rowFor(const Activity& activity);
  void beginEvent(const char* phase, const char* name, unsigned row, Activity::Time time);
  void addSpan(const Activity& activity, unsigned row, Activity::Time start, Activity::Time end);
  void addName(const char* kind, unsigned row, const std::string& name);
  Error writeOut();

  const size_t largest_;
  os::Fd file_;
  std::string path_;
  std::string processId_;
  // From the steady clock to the trace's.
  std::chrono::nanoseconds shift_{};
  // Where the closing bracket is.
  size_t end_ = 0;
  std::string text_;
  std::unordered_map<uint64_t, Rows> rows_;
  unsigned rowsMade_ = 0;
  Error error_;
};

}  // namespace tensorpipe::trace
