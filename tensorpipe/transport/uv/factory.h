#pragma once

#include <memory>

#include <tensorpipe/transport/context.h>

namespace tensorpipe::transport::uv {

// TCP. An address is a host name, an IPv4 or an IPv6 address, with or without a port.
TP_API std::shared_ptr<Context> create();

}  // namespace tensorpipe::transport::uv
