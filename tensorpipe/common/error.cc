#include <tensorpipe/common/error.h>

#include <system_error>

#include <tensorpipe/common/text.h>

namespace tensorpipe {

const Error Error::kSuccess;

std::string Error::what() const {
  return error_ ? error_->what() : "success";
}

SystemError::SystemError(const std::string& call, int error)
    : DescribedError(concat(call, ": ", std::generic_category().message(error))), error_(error) {}

ShortReadError::ShortReadError(ssize_t expected, ssize_t actual)
    : DescribedError(concat("read ", actual, " of ", expected, " bytes")) {}

ShortWriteError::ShortWriteError(ssize_t expected, ssize_t actual)
    : DescribedError(concat("wrote ", actual, " of ", expected, " bytes")) {}

}  // namespace tensorpipe
