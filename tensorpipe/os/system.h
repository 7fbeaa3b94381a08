// Small facts and services of the process and the machine.
#pragma once

#include <cerrno>
#include <cstdint>
#include <functional>
#include <sstream>
#include <string>
#include <thread>

#include <tensorpipe/common/error.h>

namespace tensorpipe::os {

// A file of /proc or /sys. Empty if it cannot be read.
std::istringstream contentsOf(const std::string& path);

// The cores that this process may really use, by its affinity mask and its control group's quota.
unsigned usableCores();

// Whether the kernel's copies, a page at a time, run at half the speed of a program's, as on AMD.
bool kernelCopiesSlowly();

// Not zero, and unique among the running threads.
inline uintptr_t thisThread() {
#if defined(__x86_64__) || defined(__aarch64__)
  return reinterpret_cast<uintptr_t>(__builtin_thread_pointer());
#else
  return reinterpret_cast<uintptr_t>(&errno);
#endif
}

// Starts a named thread with every signal blocked, so that the application's threads get them.
Error startThread(const char* name, std::function<void()> body, std::thread& thread);

// Fills `bytes` with `count` bytes that nobody can guess.
Error randomBytes(size_t count, std::string& bytes);

}  // namespace tensorpipe::os
