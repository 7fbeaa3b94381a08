#pragma once

#include <memory>
#include <string>

#include <tensorpipe/transport/connection.h>

namespace tensorpipe::transport::uv {

std::shared_ptr<Connection> dialTcp(std::string address);
std::shared_ptr<Connection> wrapTcp(os::Fd accepted);

// Whether it was made by one of the above. Once connected, such a connection may be read and
// written by another thread, for as long as the engine's holder makes no call on it.
bool isTcp(const Connection& connection);

}  // namespace tensorpipe::transport::uv
