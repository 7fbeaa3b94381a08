#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::cma {

// Reads CPU tensors straight out of the sending process, on one host, where the kernel allows it.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::cma
