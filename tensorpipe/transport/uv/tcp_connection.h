#pragma once

#include <memory>
#include <string>

#include <tensorpipe/transport/connection.h>

namespace tensorpipe::transport::uv {

std::shared_ptr<Connection> dialTcp(std::string address);
std::shared_ptr<Connection> wrapTcp(os::Fd accepted);

}  // namespace tensorpipe::transport::uv
