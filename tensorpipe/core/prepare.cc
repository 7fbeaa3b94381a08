#include <tensorpipe/core/prepare.h>

#include <algorithm>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/loan.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/share/registry.h>
#include <tensorpipe/wire/frames.h>

namespace tensorpipe::core {

namespace {

constexpr size_t kUnknownRoom = std::numeric_limits<size_t>::max();

// Finds where an operation's GPU buffers are, and marks the work that is on their streams.
class GpuBuffers {
 public:
  // Of the region of the item that was last located.
  size_t roomAfter(const Item& item) const { return uses_[last_].region.end - item.data; }

  Error locate(const DeviceMemory& memory, Item& item) {
    if (!memory.accelerator) return describe<LogicError>("its type of buffer is not supported");
    item.data = static_cast<char*>(memory.ptr);
    item.place = {memory.accelerator, 0};
    if (!item.data) return {};
    if (uses_.empty() || uses_[last_].accelerator != memory.accelerator) select(memory.accelerator);
    Use& use = uses_[last_];
    if (item.data < use.region.begin || item.data >= use.region.end ||
        item.length > static_cast<size_t>(use.region.end - item.data)) {
      if (Error error = use.accelerator->locate(item.data, item.length, use.region)) {
        use.region = {};
        return item.length > 0 ? error : Error();
      }
    }
    item.place.device = use.region.device;
    const Accelerator::Stream stream{item.place.device, memory.stream};
    if (use.streams.empty() || use.streams.back() != stream) addStream(use, stream);
    return {};
  }

  Error record(Op& op) const {
    for (const Use& use : uses_) {
      if (use.streams.empty()) continue;
      auto& fence = op.fences.emplace_back(use.accelerator, nullptr).second;
      if (Error error = use.accelerator->record(use.streams, fence)) return error;
    }
    return {};
  }

 private:
  struct Use {
    Accelerator* accelerator;
    Accelerator::Region region;
    std::vector<Accelerator::Stream> streams;
  };

  TP_RARE static void addStream(Use& use, const Accelerator::Stream& stream) {
    if (std::ranges::count(use.streams, stream) == 0) use.streams.push_back(stream);
  }

  TP_RARE void select(Accelerator* accelerator) {
    last_ = std::ranges::find(uses_, accelerator, &Use::accelerator) - uses_.begin();
    if (last_ == uses_.size()) uses_.push_back({accelerator, {}, {}});
  }

  std::vector<Use> uses_;
  size_t last_ = 0;
};

TP_RARE Error mistake(const Op& op, size_t index, const std::string& what) {
  return describe<LogicError>(nameOfBuffer(index, op.payloads), ": ", what);
}

char* hostAddress(const Buffer& buffer) {
  return TP_LIKELY(buffer.isCpu()) ? static_cast<char*>(buffer.deviceMemory().ptr) : nullptr;
}

// Whether the buffer stands for a loan that this operation makes, or for a view that it wants.
TP_OUT_OF_LINE bool listLoan(Op& op, const Buffer& buffer, Item& item) {
  if (op.kind != Op::Kind::kWrite && buffer.holds<ViewBuffer>()) {
    item.data = reinterpret_cast<char*>(buffer.unwrap<ViewBuffer>().view);
    item.isView = true;
  } else if (op.kind == Op::Kind::kWrite && buffer.holds<LoanBuffer>() && item.length > 0) {
    op.layout.tokens.push_back(buffer.unwrap<LoanBuffer>().token);
    item.place = buffer.unwrap<LoanBuffer>().place;
    item.isLent = true;
  }
  return item.isView || item.isLent;
}

TP_HOT Error listDeviceBuffers(Op& op, const Message& message) {
  GpuBuffers gpu;
  for (size_t index = op.payloads; index < op.items.size(); index++) {
    const Buffer& buffer = message.tensors[index - op.payloads].buffer;
    const DeviceMemory memory = buffer.deviceMemory();
    if (buffer.isCpu() || (!memory.accelerator && listLoan(op, buffer, op.items[index]))) continue;
    if (Error error = gpu.locate(memory, op.items[index])) return mistake(op, index, error.what());
  }
  return gpu.record(op);
}

Error listBuffers(Op& op, const Message& message) {
  op.payloads = message.payloads.size();
  op.items.reserve(op.payloads + message.tensors.size());
  for (const auto& payload : message.payloads) {
    op.items.push_back({static_cast<char*>(payload.data), payload.length});
  }
  bool allOnHost = true;
  for (const auto& tensor : message.tensors) {
    allOnHost &= tensor.buffer.isCpu();
    op.items.push_back({hostAddress(tensor.buffer), tensor.length});
  }
  if (Error error = allOnHost ? Error() : listDeviceBuffers(op, message)) return error;
  for (const Item& item : op.items) {
    if (TP_LIKELY(item.data) || item.length == 0 || item.isLent) continue;
    return mistake(op, &item - op.items.data(),
                   concat("a null pointer with a length of ", item.length));
  }
  return {};
}

TP_HOT Error listDeviceTargets(Op& op, const Allocation& allocation) {
  GpuBuffers gpu;
  for (size_t index = op.payloads; index < op.items.size(); index++) {
    const Buffer& buffer = allocation.tensors[index - op.payloads].buffer;
    Item& item = op.items[index];
    const DeviceMemory memory = buffer.deviceMemory();
    if (buffer.isCpu() || (!memory.accelerator && listLoan(op, buffer, item))) continue;
    item.length = 1;
    if (Error error = gpu.locate(memory, item)) {
      item.data = nullptr;
      op.addressError = error;
    } else if (item.data) {
      item.length = gpu.roomAfter(item);
    }
  }
  return gpu.record(op);
}

// The length up to which a host buffer goes in the message's own frame.
size_t longestInline(const std::vector<Item>& items, size_t inlineBytes) {
  size_t all = 0;
  size_t small = 0;
  for (const Item& item : items) {
    if (item.place.accelerator || item.isLent) continue;
    all += std::min(item.length, inlineBytes + 1);
    if (item.length <= tuning::kInlineBufferBytes) small += item.length;
  }
  if (all <= inlineBytes) return all;
  return small <= inlineBytes ? tuning::kInlineBufferBytes : 0;
}

// Fills the layout and the body if all of the message can go in its frame, as most can.
bool placeAllInline(Op& op, const Message& message, size_t inlineBytes) {
  size_t room = inlineBytes;
  const auto add = [&](void* data, size_t length) {
    if (TP_UNLIKELY(length == 0)) return true;
    if (TP_UNLIKELY(!data || length > room)) return false;
    room -= length;
    appendPiece(op.body, static_cast<char*>(data), length);
    return true;
  };
  for (const auto& payload : message.payloads) {
    if (!add(payload.data, payload.length)) return false;
  }
  for (const auto& tensor : message.tensors) {
    if (TP_UNLIKELY(!tensor.buffer.isCpu()) || !add(hostAddress(tensor.buffer), tensor.length))
      return false;
  }
  op.layout.bytes = op.layout.inlineBytes = inlineBytes - room;
  return true;
}

// The same for any message. The items are those buffers that are held back.
TP_HOT Error placeEach(Op& op, const Message& message, size_t inlineBytes) {
  op.body.resize(1);
  if (Error error = listBuffers(op, message)) return error;
  wire::Layout& layout = op.layout;
  layout.buffers.reserve(op.items.size());
  const size_t longest = longestInline(op.items, inlineBytes);
  Place place;
  uint16_t device = 0;
  size_t held = 0;
  for (size_t index = 0; index < op.items.size(); index++) {
    const Item& item = op.items[index];
    if (item.place != place) {
      place = item.place;
      if (!layout.indexOf(place.accelerator ? place.accelerator->deviceType() : "cpu", place.device,
                          device)) {
        return mistake(op, index, "the message spans too many devices");
      }
    }
    if (__builtin_add_overflow(layout.bytes, item.length, &layout.bytes)) {
      return mistake(op, index, concat("a length of ", item.length, " is impossible"));
    }
    layout.buffers.push_back({item.length, device});
    wire::Source& source = layout.buffers.back();
    if (item.isLent) {
      source.lent = true;
      layout.lentBytes += item.length;
    } else if (item.length > (place.accelerator ? 0 : longest)) {
      source.held = true;
      source.shareable = !place.accelerator && share::contains(item.data, item.length);
      op.items[held++] = item;
    } else if (item.length > 0) {
      layout.inlineBytes += item.length;
      appendPiece(op.body, item.data, item.length);
    }
  }
  op.items.erase(op.items.begin() + static_cast<ptrdiff_t>(held), op.items.end());
  op.heldLeft = held;
  return {};
}

}  // namespace

TP_HOT Error prepareWrite(Op& op, const Message& message, size_t inlineBytes) {
  op.layout.payloads = message.payloads.size();
  op.layout.count = message.payloads.size() + message.tensors.size();
  op.body.push_back({});
  if (!placeAllInline(op, message, inlineBytes)) {
    if (Error error = placeEach(op, message, inlineBytes)) return error;
  }
  const Pieces body = Pieces(op.body).subspan(1);
  const size_t bodyLength = op.layout.inlineBytes;
  const bool gathers = bodyLength <= body.size() * tuning::kGatherBytes;
  char* const start = op.frame.reserve(sizeof(wire::Header) + wire::descriptorBound(message) +
                                       (gathers ? bodyLength : 0));
  char* const head = start + sizeof(wire::Header);
  char* end = wire::encodeDescriptor(message, op.layout, head);
  if (!end) {
    return describe<LogicError>("a targetDevice's type has more than ", wire::kLongestDeviceType,
                                " bytes");
  }
  const size_t headLength = end - head;
  if (headLength > wire::Header::kLongestHead) {
    return describe<LogicError>("the message has ", headLength, " bytes of metadata, and at most ",
                                wire::Header::kLongestHead, " fit (Limits::metadataBytes)");
  }
  const wire::Header header(wire::Kind::kMessage, headLength, bodyLength);
  std::memcpy(start, &header, sizeof header);
  if (TP_LIKELY(gathers)) {
    for (const iovec& piece : body) {
      end = static_cast<char*>(mempcpy(end, piece.iov_base, piece.iov_len));
    }
    op.body.erase(op.body.begin() + 1, op.body.end());
  }
  op.frame.commit(end - start);
  op.body.front() = pieceOf(start, end - start);
  return {};
}

Error prepareRead(Op& op, const Allocation& allocation) {
  op.payloads = allocation.payloads.size();
  op.items.reserve(op.payloads + allocation.tensors.size());
  for (const auto& payload : allocation.payloads) {
    op.items.push_back({static_cast<char*>(payload.data), kUnknownRoom});
  }
  bool allOnHost = true;
  for (const auto& tensor : allocation.tensors) {
    allOnHost &= tensor.buffer.isCpu();
    op.items.push_back({hostAddress(tensor.buffer), kUnknownRoom});
  }
  return TP_LIKELY(allOnHost) ? Error() : listDeviceTargets(op, allocation);
}

TP_HOT Error prepareRecvInto(Op& op, const Message& message) {
  return listBuffers(op, message);
}

TP_RARE std::string nameOfBuffer(size_t index, size_t payloads) {
  return index < payloads ? concat("payload ", index) : concat("tensor ", index - payloads);
}

}  // namespace tensorpipe::core
