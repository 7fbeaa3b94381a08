#include <tensorpipe/channel/basic/factory.h>
#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/channel/gpu/host_channels.h>

namespace tensorpipe::gpu {
namespace {

using ContextPtr = std::shared_ptr<channel::Context>;

class PinnedContext final : public channel::Context {
 public:
  explicit PinnedContext(std::string deviceType) : deviceType_(std::move(deviceType)) {}

  std::string kind() const override { return deviceType_ + "_pinned"; }

  std::unique_ptr<channel::Channel> open(channel::Host& host) override {
    return openPinnedChannel(host, deviceType_);
  }

 private:
  const std::string deviceType_;
};

class RelayContext : public channel::Context {
 public:
  RelayContext(std::string deviceType, ContextPtr cpu)
      : deviceType_(std::move(deviceType)), cpu_(std::move(cpu)) {}

  std::string kind() const override {
    return deviceType_ + "_over_" + (cpu_ ? cpu_->kind() : "nothing");
  }

  std::string problem() const override {
    if (!cpu_) return "its CPU channel was given as null";
    const std::string problem = cpu_->problem();
    return problem.empty() ? "" : "its CPU channel cannot work: " + problem;
  }

  std::unique_ptr<channel::Channel> open(channel::Host& host) override {
    return openRelayChannel(host, deviceType_, *cpu_);
  }

  std::vector<std::shared_ptr<transport::Listener>> listeners() override {
    return cpu_ ? cpu_->listeners() : Context::listeners();
  }

 protected:
  const std::string deviceType_;
  const ContextPtr cpu_;
};

// The relay over the caller's CPU channel, with the better and the worse ways through the host.
class BasicContext final : public RelayContext {
 public:
  BasicContext(std::string deviceType, ContextPtr cpu, Runtime* required)
      : RelayContext(std::move(deviceType), std::move(cpu)), required_(required) {}

  std::string problem() const override {
    return required_ && !required_->hasDriver() ? required_->problem() : RelayContext::problem();
  }

  std::vector<ContextPtr> preferred() override {
    if (!isViable()) return {};
    std::vector<ContextPtr> all = relaysOver(cpu_->preferred());
    all.insert(all.begin(), std::make_shared<PinnedContext>(deviceType_));
    return all;
  }

  // The pipe's own connection works whatever the CPU channel makes of this peer.
  std::vector<ContextPtr> fallbacks() override {
    if (!isViable() || cpu_->kind() == "basic") return {};
    return relaysOver({channel::basic::create()});
  }

 private:
  std::vector<ContextPtr> relaysOver(std::vector<ContextPtr> cpus) const {
    for (ContextPtr& cpu : cpus) cpu = std::make_shared<RelayContext>(deviceType_, cpu);
    return cpus;
  }

  Runtime* required_;
};

}  // namespace

ContextPtr createBasicChannel(Runtime& runtime, ContextPtr cpu) {
  return std::make_shared<BasicContext>(runtime.deviceType(), std::move(cpu), &runtime);
}

ContextPtr createBasicChannel(const std::string& deviceType) {
  return std::make_shared<BasicContext>(deviceType, channel::basic::create(), nullptr);
}

}  // namespace tensorpipe::gpu
