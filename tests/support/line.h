#pragma once

#include <optional>
#include <string>
#include <utility>

namespace tensorpipe::test {

// One end of a private line between two test processes, apart from the library under test.
class Line {
 public:
  static std::pair<Line, Line> makePair();

  Line(Line&& other) noexcept : socket_(std::exchange(other.socket_, -1)) {}
  ~Line() { close(); }

  void say(const std::string& words) const;
  // Nothing once every copy of the other end is closed.
  std::optional<std::string> tryHear() const;
  // These give up if the other end is gone, or says something else.
  std::string hear() const;
  void await(const std::string& words) const;

  // Returns once both ends have called it.
  void meet() const {
    say("here");
    await("here");
  }

  // Says nothing more, and can still hear.
  void fallSilent() const;
  // Returns once the other end has fallen silent or is gone.
  void awaitSilence() const {
    while (tryHear()) continue;
  }

  void close();

 private:
  explicit Line(int socket) : socket_(socket) {}

  int socket_;
};

}  // namespace tensorpipe::test
