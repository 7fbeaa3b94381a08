// Host memory for received tensors. Touching fresh pages costs more than filling them, so blocks
// that Python has let go of are kept, up to a limit. Any thread may call these.
#pragma once

#include <cstddef>
#include <memory>

namespace tensorpipe::python::pool {

// Aligned to 64 bytes, and not initialised. Throws std::bad_alloc.
std::shared_ptr<void> allocate(size_t size);

size_t spareBytes();
size_t limit();
void setLimit(size_t bytes);

}  // namespace tensorpipe::python::pool
