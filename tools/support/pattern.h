// Bytes that depend on a seed and on their position, so that stale or misplaced ones show.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tensorpipe::tools {

using Bytes = std::span<unsigned char>;

void fillPattern(Bytes bytes, uint64_t seed);

// How many bytes are not what fillPattern would write.
size_t countOffPattern(Bytes bytes, uint64_t seed);

// The two are equally long.
size_t countDifferences(Bytes actual, Bytes expected);

}  // namespace tensorpipe::tools
