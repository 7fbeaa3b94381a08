#pragma once

#include <cstddef>
#include <memory>

#include <tensorpipe/channel/context.h>

namespace tensorpipe::channel::rdma {

// Moves large CPU tensors by RDMA read, on pipes that run over ibv. Registering the ibv transport
// registers it too.
TP_API std::shared_ptr<Context> create();

// The promise that a range of CPU or GPU memory stays allocated for as long as this object lives.
// A pipe then registers it with its device once, not for each message. Peers can still read only
// the buffers of the message in hand. It may be made and destroyed on any thread, on any machine.
class TP_API RegisteredMemory {
 public:
  RegisteredMemory(const void* data, size_t length);

 private:
  std::shared_ptr<void> entry_;
};

}  // namespace tensorpipe::channel::rdma
