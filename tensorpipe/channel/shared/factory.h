#pragma once

#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::shared {

constexpr const char* kKind = "shared";

// Copies and lends share::Memory within one host. Every context registers it by itself.
std::shared_ptr<Context> create();

}  // namespace tensorpipe::channel::shared
