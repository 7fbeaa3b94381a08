// What the timed programs share: the case, its clock and its processes. They are C++17 and need no
// other library, since they are also built against other implementations.
#pragma once

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <set>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

namespace compare {

[[noreturn]] inline void fail(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  _exit(1);
}

inline double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// The sizes of one message's tensors.
struct Shape {
  std::vector<size_t> sizes;
  size_t bytes = 0;

  // From "COUNTxBYTES+COUNTxBYTES...".
  static Shape parse(const std::string& text) {
    Shape shape;
    std::istringstream groups(text);
    for (std::string group; std::getline(groups, group, '+');) {
      size_t count = 0;
      size_t size = 0;
      if (std::sscanf(group.c_str(), "%zux%zu", &count, &size) != 2 || count == 0 || size == 0) {
        fail("not a shape: " + text);
      }
      shape.sizes.insert(shape.sizes.end(), count, size);
      shape.bytes += count * size;
    }
    if (shape.sizes.empty()) fail("the shape is empty");
    return shape;
  }

  // Messages in flight in a stream. Each has its own buffers, so large streams outgrow the caches.
  size_t window() const { return std::clamp<size_t>((size_t{256} << 20) / bytes, 2, 64); }
};

struct Case {
  bool tcp = false;
  std::string mode;
  Shape shape;
  double seconds = 0;
  std::set<std::string> options;

  static Case parse(int argc, char** argv) {
    if (argc < 5) fail("usage: SECONDS shm|tcp MODE COUNTxBYTES[+...] [OPTION...]");
    return {std::string(argv[2]) == "tcp", argv[3], Shape::parse(argv[4]), std::stod(argv[1]),
            std::set<std::string>(argv + 5, argv + argc)};
  }

  bool has(const char* option) const { return options.count(option) > 0; }
};

// The first messages have every byte changed and checked, and are not timed.
constexpr uint64_t kCheckedMessages = 2;

// Records when messages complete. The first fifth of a run is warm-up.
class Meter {
 public:
  // With a stride, it reads the clock only every so many messages.
  explicit Meter(double seconds, size_t stride = 1) : seconds_(seconds), stride_(stride) {}

  static Meter forStream(const Case& c) {
    return Meter(c.seconds, c.shape.bytes < 65536 && c.shape.sizes.size() < 64 ? 64 : 1);
  }

  void tick() {
    if (++seen_ > kCheckedMessages && seen_ % stride_ == 0) ticks_.push_back(now());
  }

  bool enough() const { return ticks_.size() >= 6 && ticks_.back() - ticks_.front() >= seconds_; }

  double medianGap() const {
    std::vector<double> gaps;
    for (size_t i = first() + 1; i < ticks_.size(); i++) gaps.push_back(ticks_[i] - ticks_[i - 1]);
    std::sort(gaps.begin(), gaps.end());
    return gaps[gaps.size() / 2];
  }

  double meanGap() const {
    const size_t messages = (ticks_.size() - 1 - first()) * stride_;
    return (ticks_.back() - ticks_[first()]) / static_cast<double>(messages);
  }

 private:
  size_t first() const { return ticks_.size() / 5; }

  double seconds_;
  size_t stride_;
  size_t seen_ = 0;
  std::vector<double> ticks_;
};

// A program's whole output: microseconds for one message, one way.
inline void report(double seconds) {
  std::printf("result %.4f\n", seconds * 1e6);
  std::fflush(stdout);
}

// A line to the other side, for exchanging addresses and for waiting on it.
class Line {
 public:
  explicit Line(int socket) : socket_(socket) {}

  void send(const std::string& text) const {
    if (::send(socket_, text.data(), text.size(), MSG_NOSIGNAL) < 0) fail("the other side is gone");
  }

  std::string receive() const {
    std::string text(1 << 16, 0);
    const ssize_t length = recv(socket_, text.data(), text.size(), 0);
    if (length <= 0) fail("the other side is gone");
    text.resize(static_cast<size_t>(length));
    return text;
  }

  void barrier() const {
    send("here");
    receive();
  }

 private:
  int socket_;
};

// As the default seccomp profiles of many container runtimes do.
inline void denyCrossMemoryCalls() {
  sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_writev, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
  };
  const sock_fprog program{static_cast<unsigned short>(std::size(filter)), filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
      prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0) {
    fail("cannot install a seccomp filter");
  }
}

using Server = std::function<void(const std::vector<Line>& clients)>;
using Client = std::function<void(const Line& server)>;

// Runs one server and `clients` clients, as processes or, with "one-process", as threads.
inline void runSides(const Case& c, size_t clients, const Server& server, const Client& client) {
  if (c.has("cma-denied")) denyCrossMemoryCalls();
  std::vector<Line> lines;
  std::vector<std::thread> threads;
  for (size_t index = 0; index < clients; index++) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0) fail("cannot make a socket pair");
    lines.emplace_back(ends[0]);
    if (c.has("one-process")) {
      threads.emplace_back(client, Line(ends[1]));
      continue;
    }
    const pid_t child = fork();
    if (child < 0) fail("cannot fork");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      client(Line(ends[1]));
      _exit(0);
    }
    close(ends[1]);
  }
  server(lines);
  for (std::thread& thread : threads) thread.join();
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) fail("a client failed");
  }
}

}  // namespace compare
