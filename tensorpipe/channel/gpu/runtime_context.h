#pragma once

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

// The context of a channel that needs a GPU at both ends.
template <class TChannel>
class RuntimeContext final : public channel::Context {
 public:
  RuntimeContext(Runtime& runtime, const char* suffix) : runtime_(runtime), suffix_(suffix) {}

  std::string kind() const override { return runtime_.deviceType() + suffix_; }
  std::string problem() const override { return runtime_.problem(); }

  std::unique_ptr<channel::Channel> open(channel::Host& host) override {
    return std::make_unique<TChannel>(host, runtime_);
  }

 private:
  Runtime& runtime_;
  const char* suffix_;
};

inline std::string unlessGpuToGpu(const channel::Load& load, const Runtime& runtime) {
  if (load.source.type == runtime.deviceType() && load.target.accelerator == &runtime) return {};
  return "it moves only from " + runtime.deviceType() + " memory to " + runtime.deviceType() +
         " memory";
}

}  // namespace tensorpipe::gpu
