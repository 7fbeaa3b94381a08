#pragma once

#include <stdexcept>
#include <string>

namespace tensorpipe::test {

[[noreturn]] inline void failCheck(const char* file, int line, const std::string& what) {
  throw std::logic_error(file + (":" + std::to_string(line)) + ": " + what);
}

}  // namespace tensorpipe::test

// An expectation of the simulation or of a fuzzer. It throws, which ends that one run.
#define TP_CHECK(condition) \
  ((condition) ? void() : ::tensorpipe::test::failCheck(__FILE__, __LINE__, #condition))
