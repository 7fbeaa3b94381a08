#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::cma {

// Reads CPU tensors straight out of the sending process, on one host, where the kernel allows it.
// It leaves to the next route the tensors that the pipe's own connection moves faster.
TP_API std::shared_ptr<Context> create();

// The same, but as a receiver it takes every tensor that it can move. For tests and measurements.
TP_API std::shared_ptr<Context> createForced();

}  // namespace tensorpipe::channel::cma
