// Test bodies in real processes. The test's own process only supervises: it starts no thread and
// touches no GPU, so it can always fork.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <string>

namespace tensorpipe::test {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// How long any one wait may take before it counts as a hang. TP_TEST_PATIENCE sets it, in seconds.
std::chrono::seconds patience();

// These end a child process at once, with no destructor and no leak check.
[[noreturn]] void giveUp(const std::string& reason);
[[noreturn]] void skipBecause(const std::string& reason);
[[noreturn]] void exitAtOnce();

// What giveUp prints about the state of this thread's work.
void setDiagnosis(std::function<std::string()> diagnose);

// Gives up if `condition` does not come true.
void waitUntil(const std::string& what, const std::function<bool()>& condition);

// Sends SIGSTOP, as a debugger would, and waits until it has taken effect.
void stopProcess(pid_t pid);

// A forked child. Its failed expectations fail the test, even if it is killed afterwards, and so
// do a crash, a sanitizer's report and a hang.
class Process {
 public:
  explicit Process(const std::function<void()>& body);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { finish(); }

  pid_t pid() const { return pid_; }
  // Death by SIGKILL is part of the test.
  void allowKill() { mayBeKilled_ = true; }
  bool hasEnded() const;
  // Sends SIGKILL and waits.
  void kill();
  // Waits for it to end.
  void finish(std::chrono::seconds limit = 4 * patience());

 private:
  pid_t pid_;
  bool mayBeKilled_ = false;
};

inline void runInProcess(const std::function<void()>& body,
                         std::chrono::seconds limit = 4 * patience()) {
  Process(body).finish(limit);
}

}  // namespace tensorpipe::test
