// What this process holds, as the kernel sees it.
#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <string>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TP_TEST_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define TP_TEST_SANITIZED
#endif
#endif

namespace tensorpipe::test {

// A sanitizer's own memory and time drown the library's.
#ifdef TP_TEST_SANITIZED
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

// Each descriptor, and what it refers to.
std::map<int, std::string> openDescriptors();
// Without those that have exited, and those of a sanitizer.
size_t libraryThreads();
size_t sharedMappings();
size_t residentBytes();
std::chrono::nanoseconds cpuTime();

// The share of one core that this process uses while the calling thread sleeps.
double cpuShareOver(std::chrono::milliseconds period);

}  // namespace tensorpipe::test
