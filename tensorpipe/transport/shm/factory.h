#pragma once

#include <memory>

#include <tensorpipe/transport/context.h>

namespace tensorpipe::transport::shm {

// Rings in shared memory, within one host. An address is any name; an empty one is made up.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::transport::shm
