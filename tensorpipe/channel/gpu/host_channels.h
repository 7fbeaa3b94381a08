// The two channels that take GPU tensors through host memory. Either end may be the host itself.
#pragma once

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

// On one host: the sender fills pinned shared memory, and the receiver empties it.
std::unique_ptr<channel::Channel> openPinnedChannel(channel::Host& host, std::string deviceType);

// Anywhere: `cpu` moves the bytes between a staging buffer at each end that has a GPU.
std::unique_ptr<channel::Channel> openRelayChannel(channel::Host& host, std::string deviceType,
                                                   channel::Context& cpu);

inline std::string unlessFromOrTo(const std::string& deviceType, const channel::Load& load) {
  const Accelerator* target = load.target.accelerator;
  const bool ours = load.sourceOnHost() ? target != nullptr && target->deviceType() == deviceType
                                        : load.source.type == deviceType;
  return ours ? "" : "it moves only to and from " + deviceType + " memory";
}

}  // namespace tensorpipe::gpu
