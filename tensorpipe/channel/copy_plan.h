#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <tensorpipe/common/pieces.h>

namespace tensorpipe::channel {

// A copy between two lists of pieces of equal lengths, cut into slices for the copy pool.
class CopyPlan {
 public:
  // `sources` has the address of each target's counterpart.
  CopyPlan(Pieces targets, std::span<const uintptr_t> sources);

  size_t slices() const { return starts_.size() - 1; }
  // Each has at most IOV_MAX pieces.
  Pieces targets(size_t slice) const { return part(targets_, slice); }
  Pieces sources(size_t slice) const { return part(sources_, slice); }

 private:
  Pieces part(Pieces all, size_t slice) const {
    return all.subspan(starts_[slice], starts_[slice + 1] - starts_[slice]);
  }

  std::vector<iovec> targets_;
  std::vector<iovec> sources_;
  std::vector<size_t> starts_{0};
};

std::vector<uintptr_t> addressesOf(Pieces pieces);

}  // namespace tensorpipe::channel
