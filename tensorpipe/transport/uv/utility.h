// Ways to find an address of this machine that others can dial.
#pragma once

#include <sys/socket.h>

#include <string>
#include <tuple>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe::transport::uv {

TP_API std::tuple<Error, std::string> lookupAddrForIface(std::string iface);

// If the host name gives only loopback or link-local addresses, an interface's address is
// preferred.
TP_API std::tuple<Error, std::string> lookupAddrForHostname();

// Interfaces named ib* come first, docker* and lo last.
TP_API std::tuple<Error, std::string> lookupAddrLikeNccl(
    optional<sa_family_t> familyFilter = nullopt);

}  // namespace tensorpipe::transport::uv
