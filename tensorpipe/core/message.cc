#include <tensorpipe/core/message.h>

#include <sys/mman.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/tuning.h>

namespace tensorpipe {

namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 * tuning::kMiB;

size_t roundUp(size_t size, size_t unit) {
  return (size + unit - 1) & -unit;
}

}  // namespace

TP_OUT_OF_LINE Error OwnedMessage::allocate(const Descriptor& descriptor) {
  // Far more than any machine has, and small enough that no sum overflows.
  constexpr size_t kImpossible = size_t{1} << 60;
  size_t needed = 0;
  const auto add = [&](size_t length) {
    needed = std::min(needed + roundUp(std::min(length, kImpossible), kAlignment), kImpossible);
  };
  for (const auto& payload : descriptor.payloads) add(payload.length);
  for (const auto& tensor : descriptor.tensors) add(tensor.length);

  if (needed > (memory_ ? capacity_ : 0)) {
    const size_t unit = needed >= 2 * kHugePage ? kHugePage : kAlignment;
    const size_t capacity = roundUp(needed, unit);
    char* memory = static_cast<char*>(std::aligned_alloc(unit, capacity));
    if (!memory) return makeError<SystemError>(concat("allocating ", needed, " bytes"), ENOMEM);
    // Page faults cost more than the copy.
    if (unit == kHugePage) madvise(memory, capacity, MADV_HUGEPAGE);
    memory_.reset(memory);
    capacity_ = capacity;
  }

  char* next = memory_.get();
  const auto take = [&](size_t length) {
    return std::exchange(next, next + roundUp(length, kAlignment));
  };
  payloads.resize(descriptor.payloads.size());
  for (size_t index = 0; index < payloads.size(); index++) {
    payloads[index].length = descriptor.payloads[index].length;
    payloads[index].data = take(payloads[index].length);
  }
  tensors.resize(descriptor.tensors.size());
  for (size_t index = 0; index < tensors.size(); index++) {
    tensors[index].length = descriptor.tensors[index].length;
    tensors[index].targetDevice = descriptor.tensors[index].targetDevice;
    tensors[index].buffer = CpuBuffer{take(tensors[index].length)};
  }
  return {};
}

}  // namespace tensorpipe
