// Paths through the guest of scripts/softroce-run, whose two devices are rxe0 and rxe1.
#pragma once

#include <string>

#include <tests/support/side.h>

namespace tensorpipe::test {

// rxe0 and rxe1 in turn, over all processes of a test.
std::string nextDevice();

// Registers uv, ibv above it, and basic. A device that cannot be used fails the test.
void registerIbv(Context& context, const std::string& device);

// Dialled over ibv.
Path ibvPath();
// Dialled over uv, with ibv to move to if it can work.
Path upgradePath(const transport::ibv::Options& options = {});

// Sends a small and a large message each way, and expects this transport and route.
void exchange(const Path& path, const std::string& transport, const std::string& route,
              const Terms& terms = {}, const std::function<void(const PipeInfo&)>& check = {});

Terms onBothSides(const std::function<void()>& setUp);

// Runs a tool of the guest.
void shell(const std::string& command);

}  // namespace tensorpipe::test
