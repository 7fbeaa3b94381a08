#include <tests/support/process.h>

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <system_error>
#include <thread>
#include <utility>

#include <gtest/gtest.h>

#include <tests/support/shared.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

// Shared by the supervisor and all its descendants.
struct Verdict {
  std::atomic<int> failures;
  std::atomic<bool> skipped;
  std::array<char, 512> skipReason;
};

Verdict& verdict() {
  static const Shared<Verdict> kShared;
  return *kShared;
}

class FailureCounter final : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) verdict().failures++;
  }
};

bool isChild = false;
thread_local std::function<std::string()> diagnosis;

[[noreturn]] void runChild(const std::function<void()>& body) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (!std::exchange(isChild, true)) {
    testing::UnitTest::GetInstance()->listeners().Append(new FailureCounter);
  }
  try {
    body();
  } catch (const std::exception& exception) {
    giveUp(std::string("uncaught exception: ") + exception.what());
  }
  std::exit(0);
}

bool isInState(const std::string& task, char state) {
  std::string status;
  std::getline(std::ifstream(task + "/stat"), status);
  return status.find(std::string(") ") + state) != std::string::npos;
}

// A sanitizer's allocator would stay locked in the child if another thread were inside it.
void letOtherThreadsRest() {
  using Tasks = std::filesystem::directory_iterator;
  const auto running = [](const auto& task) { return isInState(task.path(), 'R'); };
  for (const auto until = Clock::now() + 2s; Clock::now() < until;
       std::this_thread::sleep_for(1ms)) {
    if (std::count_if(Tasks("/proc/self/task"), Tasks(), running) <= 1) return;
  }
}

void collectVerdict() {
  const int failures = verdict().failures.exchange(0);
  if (verdict().skipped) GTEST_SKIP() << verdict().skipReason.data();
  EXPECT_EQ(failures, 0) << "expectations failed in a child process";
}

}  // namespace

std::chrono::seconds patience() {
  const char* setting = std::getenv("TP_TEST_PATIENCE");
  return std::chrono::seconds(setting ? std::stoi(setting) : 60);
}

void exitAtOnce() {
  std::fflush(nullptr);
  _exit(0);
}

void giveUp(const std::string& reason) {
  if (!isChild) throw std::runtime_error(reason);
  if (!verdict().skipped) {
    ADD_FAILURE() << reason;
    if (diagnosis) ADD_FAILURE() << diagnosis();
  }
  exitAtOnce();
}

void skipBecause(const std::string& reason) {
  if (!verdict().skipped.exchange(true)) {
    std::snprintf(verdict().skipReason.data(), verdict().skipReason.size(), "%s", reason.c_str());
  }
  exitAtOnce();
}

void setDiagnosis(std::function<std::string()> diagnose) {
  diagnosis = std::move(diagnose);
}

void waitUntil(const std::string& what, const std::function<bool()>& condition) {
  const auto deadline = Clock::now() + patience();
  while (!condition()) {
    if (Clock::now() > deadline) giveUp("hung waiting until " + what);
    std::this_thread::sleep_for(500us);
  }
}

void stopProcess(pid_t pid) {
  kill(pid, SIGSTOP);
  waitUntil("the process has stopped",
            [&] { return isInState("/proc/" + std::to_string(pid), 'T'); });
}

Process::Process(const std::function<void()>& body) {
  Verdict& shared = verdict();
  if (!isChild && !testing::Test::IsSkipped()) {
    // A skip lasts for the test in which it happened.
    static const testing::TestInfo* current = nullptr;
    const auto* test = testing::UnitTest::GetInstance()->current_test_info();
    if (std::exchange(current, test) != test) shared.skipped = false;
  }
  if (kSanitized) letOtherThreadsRest();
  std::fflush(nullptr);
  pid_ = fork();
  if (pid_ < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (pid_ == 0) runChild(body);
}

bool Process::hasEnded() const {
  siginfo_t info{};
  return pid_ < 0 || (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) == 0 && info.si_pid);
}

void Process::kill() {
  allowKill();
  if (pid_ > 0) ::kill(pid_, SIGKILL);
  finish();
}

void Process::finish(std::chrono::seconds limit) {
  if (pid_ < 0) return;
  const auto deadline = Clock::now() + limit;
  while (!hasEnded() && Clock::now() < deadline) std::this_thread::sleep_for(1ms);
  if (!hasEnded()) {
    ADD_FAILURE() << "process " << pid_ << " hung";
    ::kill(pid_, SIGKILL);
  }
  const pid_t pid = std::exchange(pid_, -1);
  int status = 0;
  waitpid(pid, &status, 0);
  if (WIFSIGNALED(status)) {
    EXPECT_TRUE(mayBeKilled_ && WTERMSIG(status) == SIGKILL)
        << "process " << pid << " died of " << strsignal(WTERMSIG(status));
  } else {
    EXPECT_EQ(WEXITSTATUS(status), 0) << "the exit status of process " << pid;
  }
  if (!isChild) collectVerdict();
}

}  // namespace tensorpipe::test
