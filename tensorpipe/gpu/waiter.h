#pragma once

#include <functional>
#include <vector>

#include <tensorpipe/common/chunk.h>
#include <tensorpipe/gpu/runtime.h>
#include <tensorpipe/loop/poller.h>

namespace tensorpipe::gpu {

// The only kind of Fence: one event for each stream of an operation.
class EventFence final : public Fence {
 public:
  void add(std::shared_ptr<Event> event) { events_.push_back(std::move(event)); }

  // Any thread.
  Error query(bool& passed);

 private:
  std::mutex mutex_;
  std::vector<std::shared_ptr<Event>> events_;
};

// A service of the engine that waits for the GPU by polling, as host callbacks are slow.
class Waiter final : public loop::Poller {
 public:
  using Query = std::function<Error(bool& finished)>;

  using Poller::Poller;

  // Calls `done` once the chunk's memory may be touched, in this call if that is so already. It
  // gets an error as soon as the chunk is abandoned.
  void afterFence(const Chunk& chunk, Done done);

  // Whether afterFence would succeed at once.
  static bool isReady(const Chunk& chunk);

  // Calls `done` once `query` fails or says so, never in this call.
  void until(Query query, Done done);

 private:
  struct Wait {
    Query query;
    Done done;
  };

  bool poll() override;
  Armed arm() override { return waits_.empty() ? Armed::kYes : Armed::kCannot; }

  std::vector<Wait> waits_;
};

}  // namespace tensorpipe::gpu
