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

// Decodes the heads of one pipe. A message often lists the same buffers as the one before, and a
// descriptor that holds those already is then left as it is.
class DescriptorDecoder {
 public:
  explicit DescriptorDecoder(const Limits& limits) : limits_(limits) {}

  // Reuses the descriptor's memory. After an error, nothing more may be decoded.
  Error decode(std::string_view head, Descriptor& descriptor);
  // Of the last head.
  const Layout& layout() const { return layout_; }

  // Does ahead of time what decoding the next head into this descriptor is likely to take.
  void prepare(Descriptor& descriptor);
  // The descriptor that was last decoded or prepared is about to change.
  void forgetDescriptor() { current_ = nullptr; }

  size_t footprint() const;
  void reset();

 private:
  const Limits& limits_;
  Layout layout_;
  // The last head's list of buffers, unless it is very long.
  std::string list_;
  bool repeated_ = false;
  const Descriptor* current_ = nullptr;
};

}  // namespace tensorpipe::wire
