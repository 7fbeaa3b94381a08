// The head of a message's frame: a run of libnop values, written and read with no object between.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/limits.h>
#include <tensorpipe/common/message.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::wire {

constexpr size_t kLongestDeviceType = 15;
constexpr size_t kMostSourceDevices = 256;

// Where one buffer of a message is at the sender. The payloads come first, then the tensors.
struct Source {
  size_t length = 0;
  // In Layout::devices.
  uint16_t device = 0;
  // It is not in the frame's body, and must be requested.
  bool held = false;
  bool shareable = false;
  // It is not in the body either, and has the next of Layout::tokens.
  bool lent = false;
};

struct Layout {
  // A sender leaves it empty if they are all in the frame's body.
  std::vector<Source> buffers;
  size_t count = 0;
  size_t payloads = 0;
  // The first is the CPU.
  std::vector<Device> devices{Device("cpu", 0)};
  size_t bytes = 0;
  size_t inlineBytes = 0;
  size_t lentBytes = 0;
  std::vector<uint64_t> tokens;

  void clear();
  // Adds the device if it is new. False if there are too many.
  bool indexOf(std::string_view type, int index, uint16_t& device);
};

// At least the length of the head.
size_t descriptorBound(const Message& message);
// Returns the end of what it wrote, or null if a target device's type is too long.
char* encodeDescriptor(const Message& message, const Layout& layout, char* head);
// Gives it the memory that decoding a message like this one would take.
void prepareDescriptor(Descriptor& descriptor, const Layout& likely);
// Reuses the memory of both results.
Error decodeDescriptor(std::string_view head, const Limits& limits, Descriptor& descriptor,
                       Layout& layout);

}  // namespace tensorpipe::wire
