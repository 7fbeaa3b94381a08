#pragma once

#include <string>
#include <string_view>

#include <tensorpipe/common/error.h>

namespace tensorpipe::core {

// "scheme://address?key=secret", of which only the address must be there.
struct Url {
  std::string scheme;
  std::string address;
  std::string key;

  // No error quotes a part that may be a key.
  static Error parse(std::string_view text, Url& url);
  std::string toString() const;
};

}  // namespace tensorpipe::core
