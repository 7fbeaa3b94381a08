#pragma once

#include <functional>
#include <utility>

#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/task.h>

namespace tensorpipe::gpu {

// Decides when a sender tells its peer that an offer is coming. If the two share a GPU, the peer
// then has it switch over, so the earlier the better. But a switch that comes before the sender's
// own work on the device must be made twice more.
class Herald {
 public:
  explicit Herald(std::function<void(int device)> announce) : announce_(std::move(announce)) {}

  // Takes this chunk to be like the last.
  void beforeExposing(const Chunk& chunk) {
    begunAt_ = loop::Clock::now();
    announced_ = !lastUsedKernel_ && (lastWasPrompt_ || Waiter::isReady(chunk));
    if (announced_) announce(chunk);
  }

  // Its fence has passed, and its copies, if any, have been started.
  void onDeviceWorkStarted(const Chunk& chunk, bool usesKernel) {
    lastWasPrompt_ = loop::Clock::now() - begunAt_ < tuning::kPromptFence;
    lastUsedKernel_ = usesKernel;
    if (!std::exchange(announced_, false) || usesKernel) announce(chunk);
  }

 private:
  void announce(const Chunk& chunk) const {
    // Few pieces that have been asked for are copied too soon for the peer to gain anything.
    if (chunk.guessed || chunk.pieces.size() > tuning::kMostSingleCopies)
      announce_(chunk.place.device);
  }

  const std::function<void(int device)> announce_;
  loop::Clock::time_point begunAt_;
  bool announced_ = false;
  bool lastUsedKernel_ = true;
  bool lastWasPrompt_ = false;
};

}  // namespace tensorpipe::gpu
