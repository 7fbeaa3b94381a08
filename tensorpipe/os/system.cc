#include <tensorpipe/os/system.h>

#include <pthread.h>
#include <sched.h>
#include <sys/random.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <limits>
#include <system_error>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::os {
namespace {

constexpr unsigned kUnlimited = std::numeric_limits<unsigned>::max();

// The quota of one control group in cores. No quota reads as "max" or -1.
unsigned quotaOf(const std::string& group, bool unified) {
  int64_t quota = 0;
  int64_t period = 0;
  if (unified) {
    contentsOf("/sys/fs/cgroup" + group + "/cpu.max") >> quota >> period;
  } else {
    const std::string folder = "/sys/fs/cgroup/cpu" + group;
    contentsOf(folder + "/cpu.cfs_quota_us") >> quota;
    if (quota > 0) contentsOf(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kUnlimited;
  return static_cast<unsigned>(std::clamp<int64_t>((quota + period / 2) / period, 1, kUnlimited));
}

// The tightest quota of this process's group and its ancestors.
unsigned coresByQuota() {
  unsigned cores = kUnlimited;
  std::istringstream lines = contentsOf("/proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string group;
  while (getline(lines, id, ':') && getline(lines, controllers, ':') && getline(lines, group)) {
    const bool unified = controllers.empty();
    if (!unified && concat(',', controllers, ',').find(",cpu,") == std::string::npos) continue;
    if (group == "/") group.clear();
    for (size_t end = group.size(); end != std::string::npos; end = group.rfind('/')) {
      group.resize(end);
      cores = std::min(cores, quotaOf(group, unified));
    }
  }
  return cores;
}

unsigned coresByAffinity() {
  std::array<cpu_set_t, 8> mask{};
  if (sched_getaffinity(0, sizeof mask, mask.data()) != 0) return 1;
  return static_cast<unsigned>(CPU_COUNT_S(sizeof mask, mask.data()));
}

}  // namespace

std::istringstream contentsOf(const std::string& path) {
  std::string text;
  // "e" is close-on-exec, which C++ streams cannot ask for.
  if (FILE* file = std::fopen(path.c_str(), "re")) {
    std::array<char, 4096> part{};
    while (const size_t length = std::fread(part.data(), 1, part.size(), file)) {
      text.append(part.data(), length);
    }
    std::fclose(file);
  }
  return std::istringstream(std::move(text));
}

unsigned usableCores() {
  // Read once, without a static's guard, which a fork could leave locked.
  static constinit std::atomic<unsigned> quota{0};
  if (quota == 0) quota = coresByQuota();
  return std::clamp(coresByAffinity(), 1U, quota.load());
}

bool kernelCopiesSlowly() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

Error startThread(const char* name, std::function<void()> body, std::thread& thread) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // A fault that is blocked kills the process without running its crash handler.
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGSYS, SIGTRAP}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  Error error;
  try {
    thread = std::thread([name = std::string(name).substr(0, 15), body = std::move(body)] {
      pthread_setname_np(pthread_self(), name.c_str());
      body();
    });
  } catch (const std::system_error& failure) {
    error = makeError<SystemError>(concat("starting the thread ", name), failure.code().value());
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return error;
}

Error randomBytes(size_t count, std::string& bytes) {
  bytes.resize(count);
  for (size_t filled = 0; filled < count;) {
    const ssize_t got = getrandom(bytes.data() + filled, count - filled, 0);
    if (got < 0 && errno != EINTR) return systemError("getrandom");
    if (got > 0) filled += static_cast<size_t>(got);
  }
  return {};
}

}  // namespace tensorpipe::os
