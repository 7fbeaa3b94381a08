#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::xth {

// Copies CPU tensors directly when both ends of the pipe are in one process.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::xth
