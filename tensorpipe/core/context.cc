#include <tensorpipe/core/context.h>

#include <tensorpipe/core/access.h>
#include <tensorpipe/core/context_state.h>

namespace tensorpipe {

Context::Context(ContextOptions opts)
    : state_(std::make_shared<core::ContextState>(std::move(opts))) {}

Context::~Context() {
  join();
}

void Context::registerTransport(int64_t priority, std::string transport,
                                std::shared_ptr<transport::Context> context) {
  state_->add(priority, std::move(transport), std::move(context));
}

void Context::registerChannel(int64_t priority, std::string channel,
                              std::shared_ptr<channel::Context> context) {
  state_->add(priority, std::move(channel), std::move(context));
}

std::shared_ptr<Listener> Context::listen(const std::vector<std::string>& urls) {
  return core::Access::makeHandle<Listener>(state_->listen(urls, /*withoutKey=*/false));
}

std::shared_ptr<Listener> Context::listenWithoutKey(const std::vector<std::string>& urls) {
  return core::Access::makeHandle<Listener>(state_->listen(urls, /*withoutKey=*/true));
}

std::shared_ptr<Pipe> Context::connect(const std::string& url, PipeOptions opts) {
  return core::Access::makeHandle<Pipe>(state_->connect(url, opts));
}

std::vector<BackendInfo> Context::backends() const {
  return state_->backends()->info();
}

void Context::close() {
  state_->close();
}

void Context::join() {
  // A callback that this waits for may destroy the Context.
  std::shared_ptr(state_)->join();
}

core::ContextState& core::Access::stateOf(Context& context) {
  return *context.state_;
}

}  // namespace tensorpipe
