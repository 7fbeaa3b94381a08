#include <tensorpipe/wire/descriptor.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::wire {

namespace {

// Each buffer is these flags, its length, and then what the flags announce. A device is written
// only where it differs from the last one, which starts as the CPU.
enum Flag : uint8_t {
  kHeld = 1,
  kShareable = 2,
  kHasMetadata = 4,
  kHasTarget = 8,
  kNewSource = 16,
  kNewTarget = 32,
  kLent = 64,
};

constexpr size_t kLongestNumber = 9;
constexpr size_t kShortestBuffer = 2;

bool isCpu(const Device& device) {
  return device.index == 0 && std::string_view(device.type) == "cpu";
}

class Encoder {
 public:
  Encoder(const Layout& layout, char* head) : layout_(layout), writer_(head) {}

  char* encode(const Message& message) {
    writer_.put(message.metadata);
    writer_.put<uint64_t>(message.payloads.size());
    writer_.put<uint64_t>(message.tensors.size());
    const Source* source = layout_.buffers.data();
    for (const auto& payload : message.payloads) putBuffer(*source++, payload.metadata, nullptr);
    for (const auto& tensor : message.tensors) {
      const Device* target = tensor.targetDevice ? &*tensor.targetDevice : nullptr;
      if (target && target->type.size() > kLongestDeviceType) return nullptr;
      putBuffer(*source++, tensor.metadata, target);
    }
    return writer_.position();
  }

 private:
  void putBuffer(const Source& source, const std::string& metadata, const Device* target) {
    const bool newSource = source.device != source_;
    const bool newTarget = target && !(target_ ? *target == *target_ : isCpu(*target));
    writer_.put<uint8_t>((source.held ? kHeld : 0) | (source.shareable ? kShareable : 0) |
                         (metadata.empty() ? 0 : kHasMetadata) | (target ? kHasTarget : 0) |
                         (newSource ? kNewSource : 0) | (newTarget ? kNewTarget : 0) |
                         (source.lent ? kLent : 0));
    writer_.put<uint64_t>(source.length);
    if (source.lent) writer_.put(layout_.tokens[tokensPut_++]);
    if (newSource) putDevice(layout_.devices[source_ = source.device]);
    if (newTarget) putDevice(*(target_ = target));
    if (!metadata.empty()) writer_.put(metadata);
  }

  void putDevice(const Device& device) {
    writer_.put(device.type);
    writer_.put<int32_t>(device.index);
  }

  const Layout& layout_;
  RawWriter writer_;
  size_t tokensPut_ = 0;
  uint16_t source_ = 0;
  const Device* target_ = nullptr;
};

class Decoder {
 public:
  Decoder(std::string_view head, const Limits& limits, Layout& layout)
      : reader_(head), limits_(limits), layout_(layout), target_(layout.devices.front()) {}

  Error decode(Descriptor& descriptor) {
    uint64_t payloads = 0;
    uint64_t tensors = 0;
    if (!reader_.get(descriptor.metadata) || !reader_.get(payloads) || !reader_.get(tensors)) {
      return malformed();
    }
    if (payloads > limits_.tensorsPerMessage || tensors > limits_.tensorsPerMessage - payloads) {
      return describe<ProtocolError>(
          "the peer sent more payloads and tensors in one message than "
          "Limits::tensorsPerMessage (",
          limits_.tensorsPerMessage, ")");
    }
    if (payloads + tensors > reader_.remaining() / kShortestBuffer) return malformed();
    descriptor.payloads.resize(payloads);
    descriptor.tensors.resize(tensors);
    layout_.buffers.resize(payloads + tensors);
    layout_.payloads = payloads;

    Source* source = layout_.buffers.data();
    for (auto& payload : descriptor.payloads) {
      if (!getBuffer(*source, payload.metadata) || source->device != 0 || source->lent)
        return malformed();
      payload.length = source++->length;
    }
    for (auto& tensor : descriptor.tensors) {
      if (!getBuffer(*source, tensor.metadata)) return malformed();
      assign(tensor.sourceDevice, layout_.devices[source->device]);
      if (flags_ & kHasTarget) {
        assign(tensor.targetDevice ? *tensor.targetDevice : tensor.targetDevice.emplace(), target_);
      } else {
        tensor.targetDevice.reset();
      }
      tensor.lent = source->lent;
      tensor.length = source++->length;
    }
    return reader_.remaining() == 0 ? Error() : malformed();
  }

 private:
  // A type is short, and this is several times faster than std::string's assignment.
  static void assign(Device& to, const Device& from) {
    if (!to.type.empty()) to.type.clear();
    for (const char letter : from.type) to.type.push_back(letter);
    to.index = from.index;
  }

  bool getBuffer(Source& source, std::string& metadata) {
    uint64_t length = 0;
    if (!reader_.get(flags_) || !reader_.get(length)) return false;
    if ((flags_ & kLent) && !reader_.get(layout_.tokens.emplace_back())) return false;
    if (flags_ & kNewSource) {
      Device device;
      if (!getDevice(device) || !layout_.indexOf(device.type, device.index, source_)) return false;
    }
    if ((flags_ & kNewTarget) && !getDevice(target_)) return false;
    if (!(flags_ & kHasMetadata)) {
      metadata.clear();
    } else if (!reader_.get(metadata)) {
      return false;
    }
    tooLarge_ = length > limits_.messageBytes - layout_.bytes;
    source = {length, source_, (flags_ & kHeld) != 0, (flags_ & kShareable) != 0,
              (flags_ & kLent) != 0};
    layout_.bytes += length;
    if (!source.held) (source.lent ? layout_.lentBytes : layout_.inlineBytes) += length;
    if (tooLarge_ || (source.held && source.lent)) return false;
    return length > 0 || !(source.held || source.lent);
  }

  bool getDevice(Device& device) {
    return reader_.get(device.type) && device.type.size() <= kLongestDeviceType &&
           reader_.get(device.index);
  }

  Error malformed() const {
    if (!tooLarge_) return describe<ProtocolError>("the peer sent a malformed descriptor");
    return describe<ProtocolError>("the peer sent a message larger than Limits::messageBytes (",
                                   limits_.messageBytes, ")");
  }

  BoundedReader reader_;
  const Limits& limits_;
  Layout& layout_;
  uint8_t flags_ = 0;
  uint16_t source_ = 0;
  Device target_;
  bool tooLarge_ = false;
};

}  // namespace

void Layout::clear() {
  buffers.clear();
  devices.resize(1);
  tokens.clear();
  payloads = bytes = inlineBytes = lentBytes = 0;
}

bool Layout::indexOf(std::string_view type, int index, uint16_t& device) {
  for (device = 0; device < devices.size(); device++) {
    if (devices[device].index == index && devices[device].type == type) return true;
  }
  if (devices.size() == kMostSourceDevices) return false;
  devices.emplace_back(std::string(type), index);
  return true;
}

size_t descriptorBound(const Message& message) {
  constexpr size_t kString = 1 + kLongestNumber;
  constexpr size_t kDevice = kString + kLongestDeviceType + kLongestNumber;
  size_t bound = kString + message.metadata.size() + 2 * kLongestNumber;
  for (const auto& payload : message.payloads) bound += 2 * kString + payload.metadata.size();
  for (const auto& tensor : message.tensors) {
    bound += 3 * kString + 2 * kDevice + tensor.metadata.size();
  }
  return bound;
}

[[gnu::flatten]] char* encodeDescriptor(const Message& message, const Layout& layout, char* head) {
  return Encoder(layout, head).encode(message);
}

[[gnu::flatten]] Error decodeDescriptor(std::string_view head, const Limits& limits,
                                        Descriptor& descriptor, Layout& layout) {
  layout.clear();
  return Decoder(head, limits, layout).decode(descriptor);
}

}  // namespace tensorpipe::wire
