// Ways to find an address of this machine that others can dial. They pick as uv's do.
#pragma once

#include <string>
#include <tuple>

#include <tensorpipe/common/error.h>

namespace tensorpipe::transport::ibv {

TP_API std::tuple<Error, std::string> lookupAddrForIface(std::string iface);
TP_API std::tuple<Error, std::string> lookupAddrForHostname();

}  // namespace tensorpipe::transport::ibv
