#pragma once

#include <netdb.h>

#include <string>

#include <tensorpipe/common/error.h>
#include <tensorpipe/transport/error.h>

namespace tensorpipe::transport::ibv {

// An RDMA device, or the link between two of them, failed or cannot be used.
class TP_API IbvError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

class TP_API GetaddrinfoError final : public DescribedError {
 public:
  explicit GetaddrinfoError(int error)
      : DescribedError(std::string("getaddrinfo: ") + gai_strerror(error)) {}
};

class TP_API NoAddrFoundError final : public DescribedError {
 public:
  NoAddrFoundError() : DescribedError("no usable address was found") {}
  using DescribedError::DescribedError;
};

}  // namespace tensorpipe::transport::ibv
