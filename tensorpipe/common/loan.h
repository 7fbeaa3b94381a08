// The little that the core knows of lending. A lent tensor travels as a token in its message's
// descriptor, and its send waits for nothing. A channel turns the token into bytes or a view.
#pragma once

#include <cstdint>
#include <vector>

#include <tensorpipe/common/chunk.h>

namespace tensorpipe {

namespace share {
class View;
}

// What a message holds in place of a tensor's buffer, once that has been lent.
struct LoanBuffer {
  uint64_t token = 0;
  Place place;

  Device getDevice() const {
    return {place.accelerator != nullptr ? place.accelerator->deviceType() : "cpu", place.device};
  }
};

// What a reader gives in place of memory, for a lent tensor that it wants a view of.
struct ViewBuffer {
  share::View* view = nullptr;

  static Device getDevice() { return {"cpu", 0}; }
};

// Lent tensors of one message that go from one device to one place, or all become views.
struct Claim {
  // One for each of the chunk's pieces.
  std::vector<uint64_t> tokens;
  // The same, or none if they are copied. With views, the pieces give only lengths.
  std::vector<share::View*> views;
};

}  // namespace tensorpipe
