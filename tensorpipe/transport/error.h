// Names of the classic API. Pipes report the errors of common/error.h and core/error.h instead.
#pragma once

#include <tensorpipe/common/error.h>

namespace tensorpipe::transport {

class TP_API ContextClosedError final : public DescribedError {
 public:
  ContextClosedError() : DescribedError("the transport is closed") {}
};

class TP_API ListenerClosedError final : public DescribedError {
 public:
  ListenerClosedError() : DescribedError("the transport's listener is closed") {}
};

class TP_API ConnectionClosedError final : public DescribedError {
 public:
  ConnectionClosedError() : DescribedError("the connection is closed") {}
};

class TP_API ContextNotViableError final : public DescribedError {
 public:
  ContextNotViableError() : DescribedError("the transport cannot work on this machine") {}
};

}  // namespace tensorpipe::transport
