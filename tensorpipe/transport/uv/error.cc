#include <tensorpipe/transport/uv/error.h>

#include <uv.h>

#include <array>

namespace tensorpipe::transport::uv {
namespace {

std::string describeCode(int error) {
  std::array<char, 64> name{};
  std::array<char, 256> meaning{};
  uv_err_name_r(error, name.data(), name.size());
  uv_strerror_r(error, meaning.data(), meaning.size());
  return std::string(name.data()) + ": " + meaning.data();
}

}  // namespace

UVError::UVError(int error) : DescribedError(describeCode(error)) {}

}  // namespace tensorpipe::transport::uv
