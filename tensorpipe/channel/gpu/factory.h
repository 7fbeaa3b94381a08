// The GPU channels, for any runtime. Each is named after the runtime's device type.
#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

TP_API std::shared_ptr<channel::Context> createIpcChannel(Runtime& runtime);
TP_API std::shared_ptr<channel::Context> createXthChannel(Runtime& runtime);
// It steps aside on a machine without a driver.
TP_API std::shared_ptr<channel::Context> createBasicChannel(Runtime& runtime,
                                                            std::shared_ptr<channel::Context> cpu);
// The same channel for any machine: the end that has only host memory needs no driver.
TP_API std::shared_ptr<channel::Context> createBasicChannel(const std::string& deviceType);

}  // namespace tensorpipe::gpu
