#pragma once

#include <cstddef>

namespace tensorpipe::share {

// Whether the range lies in one block of this process's shareable host memory. One load if none was
// ever allocated.
bool contains(const void* data, size_t length);

}  // namespace tensorpipe::share
