#include <tensorpipe/transport/ibv/factory.h>

#include <tensorpipe/transport/ibv/connection.h>
#include <tensorpipe/transport/listener.h>
#include <tensorpipe/transport/uv/tcp_connection.h>
#include <mutex>

namespace tensorpipe::transport::ibv {
namespace {

class IbvContext final : public Context {
 public:
  explicit IbvContext(const Options& options) : survey_(std::make_shared<Survey>(options)) {}

  std::shared_ptr<Connection> connect(std::string address) override {
    return std::make_shared<IbvConnection>(survey_, uv::dialTcp(std::move(address)),
                                           IbvConnection::Role::kDialled);
  }

  std::shared_ptr<Listener> listen(std::string address) override {
    os::Fd socket;
    if (Error error = os::listenOnTcp(address, socket)) throw Exception(error);
    std::string bound = os::SocketAddress::localOf(socket.get()).toString();
    return std::make_shared<Listener>(
        std::move(socket), std::move(bound), [survey = survey_](os::Fd accepted) {
          return std::make_shared<IbvConnection>(survey, uv::wrapTcp(std::move(accepted)),
                                                 IbvConnection::Role::kAccepted);
        });
  }

  const std::string& domainDescriptor() const override { return name_; }

  std::string problem() const override {
    std::call_once(surveyed_, [this] { problem_ = survey_->problem(); });
    return problem_;
  }

 private:
  const std::string name_ = "ibv";
  const std::shared_ptr<Survey> survey_;
  mutable std::once_flag surveyed_;
  mutable std::string problem_;
};

}  // namespace

std::shared_ptr<Context> create() {
  return create(Options());
}

std::shared_ptr<Context> create(Options options) {
  return std::make_shared<IbvContext>(options);
}

}  // namespace tensorpipe::transport::ibv
