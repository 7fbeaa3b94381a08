// Names of the classic API. Pipes report the errors of common/error.h and core/error.h instead.
#pragma once

#include <tensorpipe/common/error.h>

namespace tensorpipe::channel {

class TP_API ContextClosedError final : public DescribedError {
 public:
  ContextClosedError() : DescribedError("the channel's context is closed") {}
};

class TP_API ChannelClosedError final : public DescribedError {
 public:
  ChannelClosedError() : DescribedError("the channel is closed") {}
};

class TP_API ContextNotViableError final : public DescribedError {
 public:
  ContextNotViableError() : DescribedError("the channel cannot work on this machine") {}
};

}  // namespace tensorpipe::channel
