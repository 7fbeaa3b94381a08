#include <tensorpipe/transport/ibv/utility.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/transport/ibv/error.h>
#include <tensorpipe/transport/uv/error.h>
#include <tensorpipe/transport/uv/utility.h>

namespace tensorpipe::transport::ibv {
namespace {

std::tuple<Error, std::string> withOwnErrorType(std::tuple<Error, std::string> result) {
  Error& error = std::get<Error>(result);
  if (error.isOfType<uv::NoAddrFoundError>()) error = makeError<NoAddrFoundError>(error.what());
  return result;
}

}  // namespace

std::tuple<Error, std::string> lookupAddrForIface(std::string iface) {
  return withOwnErrorType(uv::lookupAddrForIface(std::move(iface)));
}

std::tuple<Error, std::string> lookupAddrForHostname() {
  return withOwnErrorType(uv::lookupAddrForHostname());
}

}  // namespace tensorpipe::transport::ibv
