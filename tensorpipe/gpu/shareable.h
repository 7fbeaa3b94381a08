// Shareable memory on a GPU, from the driver's virtual memory API.
#pragma once

#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

// Lets share::Memory be on this runtime's devices. It calls neither function yet, so it is fit for
// a static initialiser, and returns true for that use.
TP_API bool offerShareableMemory(const char* deviceType, Runtime& (*runtime)(),
                                 Buffer (*wrap)(void* data));

// Copies lent memory to the target's pieces, after the target's fence. At least one of the two is
// on a GPU. The target, and the memory of both, stay valid until `done`.
void copyLent(loop::Engine& engine, Chunk source, const Chunk& target, Done done);

}  // namespace tensorpipe::gpu
