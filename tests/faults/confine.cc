#include <tests/faults/confine.h>

#include <grp.h>
#include <seccomp.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>

#include <tests/support/process.h>

namespace tensorpipe::test {
namespace {

void orSkip(int result, const std::string& what) {
  if (result != 0) skipBecause("this process may not " + what + ": " + std::strerror(errno));
}

}  // namespace

void forbidSystemCall(const std::string& name, int error) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
  seccomp_rule_add(filter, SCMP_ACT_ERRNO(error), seccomp_syscall_resolve_name(name.c_str()), 0);
  orSkip(seccomp_load(filter), "install a seccomp filter");
  seccomp_release(filter);
}

void becomeUser(uid_t uid) {
  orSkip(setgroups(0, nullptr) | setgid(uid) | setuid(uid), "become another user");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

void limitDescriptors(size_t count) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = count;
  orSkip(setrlimit(RLIMIT_NOFILE, &limit), "have " + std::to_string(count) + " descriptors");
}

void enterNamespaces(int flags) {
  orSkip(unshare(flags), "make namespaces");
  if (flags & CLONE_NEWNS) {
    orSkip(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "make its mounts private");
  }
  if (flags & CLONE_NEWNET) ip("link set lo up");
}

void enterPidNamespace() {
  enterNamespaces(CLONE_NEWPID | CLONE_NEWNS);
  std::fflush(nullptr);
  if (const pid_t child = fork(); child != 0) {
    close_range(STDERR_FILENO + 1, ~0U, 0);
    int status = 0;
    waitpid(child, &status, 0);
    _exit(status == 0 ? 0 : 1);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  orSkip(mount("proc", "/proc", "proc", 0, nullptr), "mount /proc");
}

void mountTmpfs(const std::string& folder, const std::string& options, unsigned long flags) {
  orSkip(mount("tmpfs", folder.c_str(), "tmpfs", flags, options.c_str()), "mount " + folder);
}

void replaceFile(const std::string& file, const std::string& contents) {
  std::string substitute = "/tmp/tensorpipe-test-XXXXXX";
  close(mkstemp(substitute.data()));
  std::ofstream(substitute) << contents;
  const int result = mount(substitute.c_str(), file.c_str(), nullptr, MS_BIND, nullptr);
  unlink(substitute.c_str());
  orSkip(result, "mount over " + file);
}

void ip(const std::string& arguments) {
  if (std::system(("PATH=$PATH:/usr/sbin:/sbin ip " + arguments).c_str()) != 0) {
    skipBecause("'ip " + arguments + "' does not work here");
  }
}

std::string becomeHost(const Line& line, bool first) {
  enterNamespaces(CLONE_NEWNET);
  if (first) {
    ip("link add cable type veth peer name cable netns " + line.hear());
  } else {
    line.say(std::to_string(getpid()));
  }
  line.meet();
  std::string address = first ? "192.0.2.1" : "192.0.2.2";
  ip("address add " + address + "/24 dev cable");
  ip("link set cable up");
  line.meet();
  return address;
}

}  // namespace tensorpipe::test
