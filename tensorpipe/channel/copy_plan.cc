#include <tensorpipe/channel/copy_plan.h>

#include <climits>

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::channel {

CopyPlan::CopyPlan(Pieces targets, std::span<const uintptr_t> sources) {
  size_t room = tuning::kCopySliceBytes;
  for (size_t index = 0; index < targets.size(); index++) {
    const iovec& whole = targets[index];
    for (size_t offset = 0; offset < whole.iov_len;) {
      if (room == 0 || targets_.size() - starts_.back() == IOV_MAX) {
        starts_.push_back(targets_.size());
        room = tuning::kCopySliceBytes;
      }
      const size_t length = std::min(room, whole.iov_len - offset);
      targets_.push_back(pieceOf(static_cast<char*>(whole.iov_base) + offset, length));
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it may be an address in another process.
      sources_.push_back(pieceOf(reinterpret_cast<void*>(sources[index] + offset), length));
      offset += length;
      room -= length;
    }
  }
  if (!targets_.empty()) starts_.push_back(targets_.size());
}

std::vector<uintptr_t> addressesOf(Pieces pieces) {
  std::vector<uintptr_t> addresses;
  addresses.reserve(pieces.size());
  for (const iovec& piece : pieces)
    addresses.push_back(reinterpret_cast<uintptr_t>(piece.iov_base));
  return addresses;
}

}  // namespace tensorpipe::channel
