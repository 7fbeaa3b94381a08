#pragma once

#include <memory>
#include <vector>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe::channel::mpt {

// Stripes large CPU tensors over several connections, the lanes, which open on first need. Lane i
// dials with contexts[i] and is accepted on listeners[i]. With two empty lists, lanes go to the TCP
// address that the pipe was dialled to. It leaves to the next route the tensors that the pipe's own
// connection moves faster.
TP_API std::shared_ptr<Context> create(std::vector<std::shared_ptr<transport::Context>> contexts,
                                       std::vector<std::shared_ptr<transport::Listener>> listeners);

// The same, but as a receiver it takes every tensor that it can move. For tests and measurements.
TP_API std::shared_ptr<Context> createForced(
    std::vector<std::shared_ptr<transport::Context>> contexts,
    std::vector<std::shared_ptr<transport::Listener>> listeners);

}  // namespace tensorpipe::channel::mpt
