#pragma once

#include <string>

#include <tensorpipe/common/error.h>

namespace tensorpipe {

// listen or connect was called on a closed context.
class TP_API ContextClosedError final : public DescribedError {
 public:
  ContextClosedError() : DescribedError("context closed") {}
};

// This side closed the listener, or its context.
class TP_API ListenerClosedError final : public DescribedError {
 public:
  ListenerClosedError() : DescribedError("listener closed") {}
};

// This side closed the pipe, or its context.
class TP_API PipeClosedError final : public DescribedError {
 public:
  PipeClosedError() : DescribedError("pipe closed") {}
};

}  // namespace tensorpipe
