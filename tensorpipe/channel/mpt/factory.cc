#include <tensorpipe/channel/mpt/factory.h>

#include <tensorpipe/channel/mpt/mpt_channel.h>

namespace tensorpipe::channel::mpt {
namespace {

class MptContext final : public Context {
 public:
  MptContext(Transports transports, bool forced)
      : transports_(std::make_shared<const Transports>(std::move(transports))), forced_(forced) {}

  std::string kind() const override { return "mpt"; }

  std::string problem() const override {
    const auto& [contexts, listeners] = *transports_;
    if (contexts.size() != listeners.size()) {
      return concat("it needs a listener for each context, and was given ", contexts.size(),
                    " contexts and ", listeners.size(), " listeners");
    }
    for (size_t lane = 0; lane < contexts.size(); lane++) {
      if (!contexts[lane] || !listeners[lane]) return concat("lane ", lane, " was given as null");
      const std::string problem = contexts[lane]->problem();
      if (!problem.empty()) return concat("lane ", lane, " cannot work: ", problem);
    }
    return {};
  }

  std::unique_ptr<Channel> open(Host& host) override {
    return std::make_unique<MptChannel>(host, transports_, forced_);
  }

  std::vector<std::shared_ptr<transport::Listener>> listeners() override {
    auto listeners = transports_->listeners;
    std::erase(listeners, nullptr);
    return listeners;
  }

 private:
  const std::shared_ptr<const Transports> transports_;
  const bool forced_;
};

}  // namespace

std::shared_ptr<Context> create(std::vector<std::shared_ptr<transport::Context>> contexts,
                                std::vector<std::shared_ptr<transport::Listener>> listeners) {
  return std::make_shared<MptContext>(Transports{std::move(contexts), std::move(listeners)},
                                      /*forced=*/false);
}

std::shared_ptr<Context> createForced(std::vector<std::shared_ptr<transport::Context>> contexts,
                                      std::vector<std::shared_ptr<transport::Listener>> listeners) {
  return std::make_shared<MptContext>(Transports{std::move(contexts), std::move(listeners)},
                                      /*forced=*/true);
}

}  // namespace tensorpipe::channel::mpt
