#pragma once

#include <tensorpipe/common/error.h>

namespace tensorpipe::transport::uv {

// A libuv error code.
class TP_API UVError final : public DescribedError {
 public:
  explicit UVError(int error);
};

class TP_API NoAddrFoundError final : public DescribedError {
 public:
  NoAddrFoundError() : DescribedError("no usable address was found") {}
  using DescribedError::DescribedError;
};

}  // namespace tensorpipe::transport::uv
