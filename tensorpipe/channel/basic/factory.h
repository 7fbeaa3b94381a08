#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::basic {

// Sends CPU tensors over the pipe's own connection. It works everywhere.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::basic
