#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::basic {

// Sends CPU tensors over the pipe's own connection. It works everywhere. It brings `mpt` along,
// which takes the large tensors where several TCP connections are faster than one.
TP_API std::shared_ptr<Context> create();

// The same without `mpt`: a pipe keeps to its one connection.
TP_API std::shared_ptr<Context> createForced();

}  // namespace tensorpipe::channel::basic
