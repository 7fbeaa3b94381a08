#pragma once

#include <atomic>
#include <memory>
#include <unordered_map>

#include <tensorpipe/channel/copy_plan.h>
#include <tensorpipe/common/chunk.h>
#include <tensorpipe/common/errors.h>
#include <tensorpipe/loop/copy_pool.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::channel {

// The pulls of one channel that run on the copy pool, and can be cut short.
class PooledPulls {
 public:
  explicit PooledPulls(loop::Engine& engine) : engine_(engine) {}

  // Calls `Error copy(Pieces targets, Pieces sources)` for each slice, on any thread.
  template <class Copy>
  void run(const Chunk& chunk, std::span<const uintptr_t> sources, Copy copy, Done done) {
    Pull& pull = pulls_.try_emplace(&chunk, chunk, sources).first->second;
    engine_.service<loop::CopyPool>().run(
        pull.plan.slices(),
        [&pull, copy = std::move(copy)](size_t slice) {
          if (pull.abandoned.load(std::memory_order_relaxed)) return makeError<CancelledError>();
          return copy(pull.plan.targets(slice), pull.plan.sources(slice));
        },
        [this, &chunk, done = std::move(done)](const Error& error) {
          pulls_.erase(&chunk);
          done(error);
        });
  }

  void abandon(const Chunk& chunk) {
    const auto found = pulls_.find(&chunk);
    if (found != pulls_.end()) found->second.abandoned.store(true, std::memory_order_relaxed);
  }

 private:
  struct Pull {
    Pull(const Chunk& chunk, std::span<const uintptr_t> sources) : plan(chunk.pieces, sources) {}

    const CopyPlan plan;
    std::atomic<bool> abandoned = false;
  };

  loop::Engine& engine_;
  std::unordered_map<const Chunk*, Pull> pulls_;
};

}  // namespace tensorpipe::channel
