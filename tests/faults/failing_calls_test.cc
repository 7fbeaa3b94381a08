// Each system call that setting up a pipe makes fails once, one at a time.
#include <poll.h>
#include <seccomp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include <tests/faults/local.h>
#include <tests/support/shared.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

struct Fault {
  std::string call;
  int error;
  // Leaves out the calls that the allocator and the sanitizers make.
  std::optional<scmp_arg_cmp> onlyIf;
};

// Not epoll_ctl: libuv makes that call, and aborts if it fails.
std::vector<Fault> faults() {
  std::vector<Fault> all{{"socket", EMFILE},
                         {"bind", EADDRNOTAVAIL},
                         {"listen", EADDRINUSE},
                         {"connect", ENETUNREACH},
                         {"accept4", ENFILE},
                         {"getsockname", ENOBUFS},
                         {"getpeername", ENOTCONN},
                         {"setsockopt", ENOMEM},
                         {"getsockopt", EINVAL},
                         {"sendmsg", ENOMEM},
                         {"recvmsg", ENOMEM},
                         {"sendto", ENOMEM},
                         {"recvfrom", ENOMEM},
                         {"memfd_create", EMFILE},
                         {"ftruncate", EFBIG},
                         {"fcntl", EINVAL},
                         {"ioctl", ENOTTY},
                         {"eventfd2", EMFILE},
                         {"epoll_create1", EMFILE},
                         {"clone3", EAGAIN},
                         {"getrandom", EIO},
                         {"process_vm_readv", ENOMEM},
                         {"pidfd_open", EMFILE},
                         {"mmap", ENOMEM, {{3, SCMP_CMP_MASKED_EQ, MAP_SHARED, MAP_SHARED}}},
                         {"madvise", ENOMEM, {{2, SCMP_CMP_EQ, MADV_DONTFORK, 0}}}};
  if (!kSanitized) {
    all.insert(all.end(), {{"pipe2", EMFILE},
                           {"openat", EMFILE},
                           {"newfstatat", ENOMEM},
                           {"readlink", ENOMEM},
                           {"sched_getaffinity", EINVAL}});
  }
  return all;
}

// Returns the descriptor on which this thread's and its new threads' calls wait for a verdict.
int interceptCalls(const Fault& fault) {
  scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
  seccomp_rule_add_array(filter, SCMP_ACT_NOTIFY, seccomp_syscall_resolve_name(fault.call.c_str()),
                         fault.onlyIf ? 1 : 0, fault.onlyIf ? &*fault.onlyIf : nullptr);
  if (seccomp_load(filter) != 0) skipBecause("this kernel cannot intercept system calls");
  const int calls = seccomp_notify_fd(filter);
  seccomp_release(filter);
  return calls;
}

// Runs `work` on a thread whose call number `failing` of this kind fails. Returns whether it came.
bool runWithFault(const Fault& fault, int failing, const std::function<void()>& work) {
  std::atomic<int> calls = -1;
  std::atomic<bool> over = false;
  seccomp_notif* request = nullptr;
  seccomp_notif_resp* response = nullptr;
  seccomp_notify_alloc(&request, &response);
  std::thread worker([&] {
    calls = interceptCalls(fault);
    calls.notify_one();
    work();
    over = true;
  });
  calls.wait(-1);
  int seen = 0;
  while (!over) {
    pollfd waiting{calls, POLLIN, 0};
    *request = {};
    if (poll(&waiting, 1, 1) <= 0 || !(waiting.revents & POLLIN)) continue;
    if (seccomp_notify_receive(calls, request) != 0) continue;
    *response = {.id = request->id};
    if (seen++ == failing) {
      response->error = -fault.error;
    } else {
      response->flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE;
    }
    seccomp_notify_respond(calls, response);
  }
  close(calls);
  worker.join();
  seccomp_notify_free(request, response);
  return seen > failing;
}

// Two contexts connect and move a large tensor. Returns the first error, if that does not work.
Error connectAndSend(const Path& path, const Parcel& sent, Parcel& received) {
  Context server(ContextOptions().key("secret"));
  Context client(ContextOptions().key("secret"));
  std::shared_ptr<Listener> listener;
  try {
    path.registerBackends(server);
    path.registerBackends(client);
    listener = server.listen({path.url});
  } catch (const std::runtime_error& exception) {
    return Error(std::make_shared<LogicError>(exception.what()));
  }
  const auto pipe = client.connect(listener->url());
  const Operation sending = pipe->startSend(sent.message());
  std::shared_ptr<Pipe> accepted;
  const Operation accepting = listener->startAccept(accepted);
  waitUntil("one side has a result", [&] { return accepting.done() || sending.done(); });
  if (!accepting.done()) return sending.wait();
  if (Error error = accepting.wait()) return error;
  if (Error error = accepted->recvInto(received.message(), patience()).error) return error;
  EXPECT_TRUE(received.isIntact());
  return sending.wait(patience());
}

class FailingCalls : public testing::TestWithParam<Path> {};

Path dialledByName(Path path) {
  path.url = "uv://localhost";
  return path;
}

INSTANTIATE_TEST_SUITE_P(Cpu, FailingCalls,
                         testing::Values(cpuPath("uv_mpt"), dialledByName(cpuPath("shm_cma"))),
                         pathName);

TEST_P(FailingCalls, NoneAbortsHangsOrLeaks) {
  // Later calls of a kind move the tensor, and are all alike.
  const int mostOfAKind = kSanitized ? 8 : 64;
  const Parcel sent = Parcel::filled(kLarge, 0);
  Parcel received = Parcel::blank(kLarge, 0);
  int injected = 0;
  for (const Fault& fault : faults()) {
    for (int failing = 0; failing < mostOfAKind; failing++) {
      SCOPED_TRACE(fault.call + " number " + std::to_string(failing));
      const Shared<bool> came;
      runInProcess([&] {
        const auto descriptors = descriptorsAtRest();
        Error error;
        *came = runWithFault(fault, failing,
                             [&] { error = connectAndSend(GetParam(), sent, received); });
        EXPECT_FALSE(error.isOfType<TimeoutError>() || (error && !*came)) << error.what();
        EXPECT_EQ(openDescriptors(), descriptors);
        EXPECT_EQ(sharedMappings(), 0);
        waitUntil("no thread is left", [] { return libraryThreads() == 0; });
      });
      if (IsSkipped()) return;
      if (!*came) break;
      injected++;
    }
  }
  EXPECT_GT(injected, 40);
  RecordProperty("injected", injected);
}

}  // namespace
}  // namespace tensorpipe::test
