#include <tensorpipe/transport/uv/factory.h>

#include <tensorpipe/os/socket.h>
#include <tensorpipe/transport/listener.h>
#include <tensorpipe/transport/uv/tcp_connection.h>

namespace tensorpipe::transport::uv {
namespace {

class TcpContext final : public Context {
 public:
  std::shared_ptr<Connection> connect(std::string address) override {
    return dialTcp(std::move(address));
  }

  std::shared_ptr<Listener> listen(std::string address) override {
    os::Fd socket;
    if (const Error error = os::listenOnTcp(address, socket)) {
      throw Exception(error);
    }
    std::string bound = os::SocketAddress::localOf(socket.get()).toString();
    if (bound.empty()) throw Exception(systemError("getsockname"));
    return std::make_shared<Listener>(std::move(socket), std::move(bound), wrapTcp);
  }

  const std::string& domainDescriptor() const override { return domain_; }

 private:
  const std::string domain_ = "uv";
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<TcpContext>();
}

}  // namespace tensorpipe::transport::uv
