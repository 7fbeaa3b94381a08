#pragma once

#include <cstdlib>
#include <memory>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/message.h>

namespace tensorpipe {

// A message whose payloads and tensors are in host memory that it owns. Receiving into it again
// reuses that memory.
class TP_API OwnedMessage final : public Message {
 public:
  // Gives it the descriptor's shape, with each buffer aligned to 64 bytes. Metadata is left alone.
  Error allocate(const Descriptor& descriptor);

 private:
  std::unique_ptr<char, void (*)(void*)> memory_{nullptr, &std::free};
  size_t capacity_ = 0;
};

}  // namespace tensorpipe
