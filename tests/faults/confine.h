// Real restrictions on the calling process. Each skips the test where the kernel refuses it.
#pragma once

#include <sched.h>
#include <sys/types.h>

#include <string>

#include <tests/support/line.h>

namespace tensorpipe::test {

// Has a seccomp filter fail a system call, such as "process_vm_readv", in every thread.
void forbidSystemCall(const std::string& name, int error);

// After this a leak check cannot inspect the process, so it has to end with exitAtOnce.
void becomeUser(uid_t uid);

void limitDescriptors(size_t count);

// New namespaces, as unshare takes them. Mounts are made private, and loopback is brought up.
void enterNamespaces(int flags);

// Returns in process 1 of a new PID namespace. The calling process ends when that one does.
void enterPidNamespace();

// In a mount namespace of our own.
void mountTmpfs(const std::string& folder, const std::string& options, unsigned long flags = 0);
void replaceFile(const std::string& file, const std::string& contents);

// Runs iproute2.
void ip(const std::string& arguments);

// Two processes call it. Each gets its own network, with the device "cable" that leads to the
// other's. Returns this side's address.
std::string becomeHost(const Line& line, bool first);

}  // namespace tensorpipe::test
