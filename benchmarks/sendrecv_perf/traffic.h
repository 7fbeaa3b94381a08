// The timed loops, through each of the library's two interfaces.
#pragma once

#include <chrono>
#include <cstdint>
#include <vector>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::tools {

using Clock = std::chrono::steady_clock;

struct Traffic {
  Pipe& pipe;
  // Null for a direction that is not used.
  const Message* outgoing;
  Message* incoming;
  uint64_t count;
};

// One message at a time, there and back. The leader gets the start, and the end of each round trip.
std::vector<Clock::time_point> echoBlocking(const Traffic& traffic, bool leads);
std::vector<Clock::time_point> echoByCallbacks(const Traffic& traffic, bool leads);

// Keeps up to `window` writes outstanding, and reads meanwhile.
void streamBlocking(const Traffic& traffic, uint64_t window);
void streamByCallbacks(const Traffic& traffic, uint64_t window);

}  // namespace tensorpipe::tools
