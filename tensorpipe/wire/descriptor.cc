#include <tensorpipe/wire/descriptor.h>

#include <algorithm>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::wire {

namespace {

// The message is its flags, its numbers of payloads and tensors, and its metadata if it has any.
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
// About 0.5 MiB, which the pipe keeps until its next message.
constexpr size_t kMostPreparedBuffers = 4096;
constexpr size_t kLongestKeptList = size_t{1} << 19;

constexpr std::string_view kCpu = "cpu";

bool isCpu(const Device& device) {
  return TP_LIKELY(device.index == 0 && device.type.size() == kCpu.size()) &&
         TP_LIKELY(std::memcmp(device.type.data(), kCpu.data(), kCpu.size()) == 0);
}

// A type is too short to be worth a call, here and below.
void append(std::string& type, std::string_view letters) {
#pragma GCC unroll 4
  for (const char letter : letters) type.push_back(letter);
}

// Makes the device in place.
struct CpuDevice {
  operator Device() const {  // NOLINT(google-explicit-constructor)
    Device device;
    append(device.type, kCpu);
    return device;
  }
};

// The same for a tensor. Value-initialising one would cost as much as all the decoding.
struct CpuTensor {
  operator Descriptor::Tensor() const {  // NOLINT(google-explicit-constructor)
    Descriptor::Tensor tensor;
    append(tensor.sourceDevice.type, kCpu);
    return tensor;
  }
};

TP_HOT void resizeTensors(std::vector<Descriptor::Tensor>& tensors, size_t count) {
  if (tensors.size() > count) return tensors.resize(count);
  tensors.reserve(count);
  for (size_t missing = count - tensors.size(); missing > 0; missing--) {
    tensors.emplace_back(CpuTensor());
  }
}

bool isSame(const Device& a, const Device& b) {
  if (a.index != b.index || a.type.size() != b.type.size()) return false;
  return std::mismatch(a.type.begin(), a.type.end(), b.type.begin()).first == a.type.end();
}

class Encoder {
 public:
  Encoder(const Layout& layout, char* head) : layout_(layout), writer_(head) {}

  // `nextSource(length)` gives each buffer's Source in turn.
  template <class NextSource>
  char* encode(const Message& message, NextSource nextSource) {
    writer_.put<uint8_t>(message.metadata.empty() ? 0 : kHasMetadata);
    writer_.put<uint64_t>(message.payloads.size());
    writer_.put<uint64_t>(message.tensors.size());
    if (TP_UNLIKELY(!message.metadata.empty())) writer_.put(message.metadata);
    for (const auto& payload : message.payloads) {
      putBuffer(nextSource(payload.length), payload.metadata, nullptr);
    }
    for (const auto& tensor : message.tensors) {
      const Device* target = tensor.targetDevice ? &*tensor.targetDevice : nullptr;
      if (target && TP_UNLIKELY(target->type.size() > kLongestDeviceType)) return nullptr;
      putBuffer(nextSource(tensor.length), tensor.metadata, target);
    }
    return writer_.position();
  }

 private:
  void putBuffer(const Source& source, const std::string& metadata, const Device* target) {
    const bool newSource = source.device != source_;
    const bool newTarget = target && !(target_ ? isSame(*target, *target_) : isCpu(*target));
    writer_.put<uint8_t>((source.held ? kHeld : 0) | (source.shareable ? kShareable : 0) |
                         (metadata.empty() ? 0 : kHasMetadata) | (target ? kHasTarget : 0) |
                         (newSource ? kNewSource : 0) | (newTarget ? kNewTarget : 0) |
                         (source.lent ? kLent : 0));
    writer_.put<uint64_t>(source.length);
    if (TP_UNLIKELY(source.lent)) writer_.put(layout_.tokens[tokensPut_++]);
    if (newSource) putDevice(layout_.devices[source_ = source.device]);
    if (newTarget) putDevice(*(target_ = target));
    if (TP_UNLIKELY(!metadata.empty())) writer_.put(metadata);
  }

  TP_RARE void putDevice(const Device& device) {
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
      : reader_(head), limits_(limits), layout_(layout) {}

  bool getStart(size_t& payloads, size_t& tensors, std::string& metadata) {
    return reader_.get(flags_) && reader_.get(payloads) && reader_.get(tensors) &&
           getMetadata(metadata);
  }

  std::string_view rest() const { return reader_.rest(); }

  TP_HOT Error getList(size_t payloads, size_t tensors, Descriptor& descriptor) {
    if (payloads > limits_.tensorsPerMessage || tensors > limits_.tensorsPerMessage - payloads) {
      return describe<ProtocolError>(
          "the peer sent more payloads and tensors in one message than "
          "Limits::tensorsPerMessage (",
          limits_.tensorsPerMessage, ")");
    }
    if (payloads + tensors > rest().size() / kShortestBuffer) return malformed();
    layout_.clear();
    layout_.count = payloads + tensors;
    layout_.buffers.reserve(layout_.count);
    layout_.payloads = payloads;

    if (descriptor.payloads.size() != payloads) resize(descriptor.payloads, payloads);
    for (auto& payload : descriptor.payloads) {
      if (!getBuffer(payload.length, payload.metadata) || source_ != 0 || (flags_ & kLent)) {
        return malformed();
      }
    }
    if (descriptor.tensors.size() != tensors) resizeTensors(descriptor.tensors, tensors);
    for (auto& tensor : descriptor.tensors) {
      if (!getTensor(tensor)) return malformed();
    }
    return rest().empty() ? Error() : malformed();
  }

  TP_RARE Error malformed() const {
    if (!tooLarge_) return describe<ProtocolError>("the peer sent a malformed descriptor");
    return describe<ProtocolError>("the peer sent a message larger than Limits::messageBytes (",
                                   limits_.messageBytes, ")");
  }

 private:
  TP_RARE static void resize(std::vector<Descriptor::Payload>& payloads, size_t count) {
    payloads.resize(count);
  }

  // Null is the CPU, which is the device of most tensors.
  static void assign(Device& to, const Device* from) {
    if (from ? isSame(to, *from) : isCpu(to)) return;
    to.index = from ? from->index : 0;
    to.type.clear();
    append(to.type, from ? from->type : kCpu);
  }

  bool getTensor(Descriptor::Tensor& tensor) {
    if (!getBuffer(tensor.length, tensor.metadata)) return false;
    tensor.lent = (flags_ & kLent) != 0;
    assign(tensor.sourceDevice, source_ == 0 ? nullptr : &layout_.devices[source_]);
    if (!(flags_ & kHasTarget)) {
      tensor.targetDevice.reset();
      return true;
    }
    if (!tensor.targetDevice) tensor.targetDevice.emplace(CpuDevice());
    assign(*tensor.targetDevice, target_ ? &*target_ : nullptr);
    return true;
  }

  bool getBuffer(size_t& length, std::string& metadata) {
    if (!reader_.get(flags_) || !reader_.get(length)) return false;
    const bool held = (flags_ & kHeld) != 0;
    const bool lent = (flags_ & kLent) != 0;
    if (TP_UNLIKELY(flags_ & (kLent | kNewSource | kNewTarget)) && !getRareFields()) return false;
    tooLarge_ = length > limits_.messageBytes - layout_.bytes;
    layout_.buffers.push_back({length, source_, held, (flags_ & kShareable) != 0, lent});
    layout_.bytes += length;
    if (!held) (lent ? layout_.lentBytes : layout_.inlineBytes) += length;
    if (tooLarge_ || (held && lent) || (length == 0 && (held || lent))) return false;
    return getMetadata(metadata);
  }

  TP_OUT_OF_LINE bool getRareFields() {
    if ((flags_ & kLent) && !reader_.get(layout_.tokens.emplace_back())) return false;
    if (flags_ & kNewSource) {
      Device device;
      if (!getDevice(device) || !layout_.indexOf(device.type, device.index, source_)) return false;
    }
    return !(flags_ & kNewTarget) || getDevice(target_.emplace());
  }

  bool getMetadata(std::string& metadata) {
    if (TP_UNLIKELY(flags_ & kHasMetadata)) return reader_.get(metadata);
    metadata.clear();
    return true;
  }

  bool getDevice(Device& device) {
    return reader_.get(device.type) && device.type.size() <= kLongestDeviceType &&
           reader_.get(device.index);
  }

  BoundedReader reader_;
  const Limits& limits_;
  Layout& layout_;
  uint8_t flags_ = 0;
  uint16_t source_ = 0;
  optional<Device> target_;
  bool tooLarge_ = false;
};

}  // namespace

void Layout::clear() {
  buffers.clear();
  if (TP_UNLIKELY(devices.size() > 1)) devices.resize(1);
  tokens.clear();
  count = payloads = bytes = inlineBytes = lentBytes = 0;
}

TP_OUT_OF_LINE bool Layout::indexOf(std::string_view type, int index, uint16_t& device) {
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
  size_t bound = kString + message.metadata.size() + 3 * kLongestNumber;
  for (const auto& payload : message.payloads) bound += 2 * kString + payload.metadata.size();
  for (const auto& tensor : message.tensors) {
    bound += 3 * kString + 2 * kDevice + tensor.metadata.size();
  }
  return bound;
}

char* encodeDescriptor(const Message& message, const Layout& layout, char* head) {
  if (TP_LIKELY(layout.buffers.empty())) {
    return Encoder(layout, head).encode(message, [](size_t length) { return Source{length}; });
  }
  const Source* source = layout.buffers.data();
  return Encoder(layout, head).encode(message, [&](size_t) { return *source++; });
}

Error DescriptorDecoder::decode(std::string_view head, Descriptor& descriptor) {
  Decoder decoder(head, limits_, layout_);
  size_t payloads = 0;
  size_t tensors = 0;
  if (!decoder.getStart(payloads, tensors, descriptor.metadata)) return decoder.malformed();
  const std::string_view list = decoder.rest();
  repeated_ = TP_LIKELY(payloads == layout_.payloads && tensors == layout_.count - payloads &&
                        !list.empty()) &&
              list == list_;
  if (TP_LIKELY(std::exchange(current_, &descriptor) == &descriptor && repeated_)) return {};
  if (!repeated_) list_ = list.size() <= kLongestKeptList ? list : "";
  return decoder.getList(payloads, tensors, descriptor);
}

TP_OUT_OF_LINE void DescriptorDecoder::prepare(Descriptor& descriptor) {
  if (layout_.count > kMostPreparedBuffers || current_ == &descriptor) return;
  const size_t tensors = layout_.count - layout_.payloads;
  if (repeated_) {
    current_ = &descriptor;
    // It has been decoded before, and cannot fail.
    (void)Decoder(list_, limits_, layout_).getList(layout_.payloads, tensors, descriptor);
    return;
  }
  if (layout_.payloads > 0) descriptor.payloads.resize(layout_.payloads);
  resizeTensors(descriptor.tensors, tensors);
}

size_t DescriptorDecoder::footprint() const {
  return list_.capacity() + layout_.buffers.capacity() * sizeof(Descriptor::Tensor);
}

void DescriptorDecoder::reset() {
  layout_ = {};
  std::exchange(list_, {});
  repeated_ = false;
  current_ = nullptr;
}

}  // namespace tensorpipe::wire
