// Backends by name.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::tools {

// A forced channel takes a tensor even where another route would be faster.
using ChannelFactories = std::map<std::string, std::shared_ptr<channel::Context> (*)(bool forced)>;

// Every channel that has a factory in this build.
const ChannelFactories& channelFactories();

// A context with one transport, besides uv to dial with, and these channels, best first. Where
// either is empty it has makeContext's. Throws if a named backend is unknown or cannot work.
std::shared_ptr<Context> makeContextWith(const std::string& transport,
                                         const std::vector<std::string>& channels);

// Throws, with the reason, if an established pipe is not on this transport.
void requireTransport(const PipeInfo& info, const std::string& transport);

}  // namespace tensorpipe::tools
