// The GPU channels, for any runtime. Each is named after the runtime's device type.
#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

TP_API std::shared_ptr<channel::Context> createIpcChannel(Runtime& runtime);
TP_API std::shared_ptr<channel::Context> createXthChannel(Runtime& runtime);
TP_API std::shared_ptr<channel::Context> createBasicChannel(Runtime& runtime,
                                                            std::shared_ptr<channel::Context> cpu);

}  // namespace tensorpipe::gpu
