// How the library makes errors.
#pragma once

#include <cerrno>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/inlining.h>
#include <tensorpipe/common/text.h>

namespace tensorpipe {

template <class T, class... Args>
[[gnu::cold, gnu::noinline]] Error makeError(Args&&... args) {
  return Error(std::make_shared<T>(std::forward<Args>(args)...));
}

// A DescribedError whose sentence is the words in a row.
template <class T, class... Words>
[[gnu::cold, gnu::noinline]] Error describe(const Words&... words) {
  return makeError<T>(concat(words...));
}

// The failure in errno, of the call that the words name.
template <class... Words>
[[gnu::cold, gnu::noinline]] Error systemError(const Words&... words) {
  const int code = errno;
  return makeError<SystemError>(concat(words...), code);
}

}  // namespace tensorpipe
