// What the two ends of the shared channel tell each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <nop/types/variant.h>

#include <tensorpipe/wire/codec.h>

namespace tensorpipe::channel::shared {

// A device as every process of the host names it.
struct DeviceName {
  std::string type;
  std::string identity;

  auto operator<=>(const DeviceName&) const = default;
  NOP_STRUCTURE(DeviceName, type, identity);
};

// Descriptors are given by their numbers from Connection::sendFd.
struct SegmentNote {
  uint64_t id = 0;
  uint64_t size = 0;
  uint64_t handle = 0;
  DeviceName device;
  NOP_STRUCTURE(SegmentNote, id, size, handle, device);
};

// The segment is no more: nothing of it is lent or being sent.
struct ForgetNote {
  uint64_t id = 0;
  NOP_STRUCTURE(ForgetNote, id);
};

// Comes before the first loan.
struct LedgerNote {
  uint64_t ledger = 0;
  uint64_t socket = 0;
  NOP_STRUCTURE(LedgerNote, ledger, socket);
};

// A loan cannot fall back to a copy once it is sent, so a lender asks first whether its peer can
// use a GPU.
struct QuestionNote {
  DeviceName device;
  NOP_STRUCTURE(QuestionNote, device);
};

struct AnswerNote {
  DeviceName device;
  bool usable = false;
  NOP_STRUCTURE(AnswerNote, device, usable);
};

using Note = nop::Variant<SegmentNote, ForgetNote, LedgerNote, QuestionNote, AnswerNote>;

// For each piece of a chunk, its segment and its offset there.
using Locator = std::vector<uint64_t>;

}  // namespace tensorpipe::channel::shared
