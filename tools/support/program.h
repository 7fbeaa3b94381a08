#pragma once

#include <functional>
#include <stdexcept>
#include <string>

#include <tensorpipe/common/text.h>

namespace tensorpipe::tools {

template <class... Words>
[[noreturn]] void fail(const Words&... words) {
  throw std::runtime_error(concat(words...));
}

// Returns the exit status that `body` returns. An exception becomes one line on standard error.
int reportingErrors(const std::function<int()>& body);

// A user's or a peer's text in quotes, with control characters escaped.
std::string inQuotes(const std::string& text);

// Without blanks, and in lower case.
std::string asKeyword(std::string text);

}  // namespace tensorpipe::tools
