#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe {

template <class... Words>
TP_RARE std::string concat(const Words&... words) {
  std::ostringstream text;
  (text << ... << words);
  return std::move(text).str();
}

// A user's or a peer's text, fit for one line of a log or an error: escaped, and cut if long.
std::string printable(std::string_view text);

std::string_view trimmed(std::string_view text);
std::string lowerCase(std::string_view text);
std::string toHex(std::string_view bytes);

}  // namespace tensorpipe
