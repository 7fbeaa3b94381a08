// The buffers that GPU tensors pass through.
#pragma once

#include <functional>
#include <list>
#include <memory>

#include <tensorpipe/gpu/reclaimer.h>
#include <tensorpipe/gpu/runtime.h>
#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/os/mapping.h>

namespace tensorpipe::gpu {

struct Staging {
  enum class Kind {
    kPinned,
    // The other kinds are shown to a peer, and so never pass from one user to another.
    kSharedHost,
    kDeviceByDescriptor,
    kDeviceByHandle,
  };

  // Unique among this process's buffers in host memory, and among its GPU allocations.
  uint64_t id = 0;
  size_t size = 0;
  // For the host, and for the device's copies.
  char* host = nullptr;
  char* view = nullptr;
  os::Fd descriptor;
  IpcHandle handle{};
  os::Mapping mapping;
};

// Dropping it, on the engine, gives the buffer back.
using Lease = std::shared_ptr<Staging>;

// `done`, with something that is kept until just before it is called.
Done holding(std::shared_ptr<const void> kept, Done done);

// Holds a buffer only while the device copies, so everybody may wait for it.
constexpr const void* kBriefUser = nullptr;

// A service of the engine that keeps staging buffers, as they are slow to make and to free.
class StagingPool {
 public:
  struct Request {
    Staging::Kind kind;
    // Whose copies will use the buffer. Host memory for the host is not pinned.
    Place place;
    size_t size;
    // One direction of one pipe. Its requests are served in order, and wait only for its own.
    const void* user;
    // A user's later requests may have been served: waiting for those could be for ever.
    bool outOfTurn = false;
  };
  using Granted = std::function<void(const Error&, Lease)>;

  explicit StagingPool(loop::Engine& engine) : engine_(engine) {}
  ~StagingPool();

  // Calls `granted`, in this call or later; with an error if `chunk` is abandoned first.
  void acquire(const Chunk& chunk, const Request& request, Granted granted);
  // Grants the buffer only once the chunk's fence has passed too.
  void acquireWithFence(const Chunk& chunk, const Request& request, Granted granted);
  // A chunk has been abandoned.
  void reconsider();
  // Frees the buffers of a user that has no lease left.
  void forget(const void* user);

  // The largest chunk that `user` should stage on the device.
  size_t affordable(const Place& place, const void* user);
  size_t bytesOf(const void* user) const;

  Reclaimer& reclaimer() { return reclaimer_; }

 private:
  struct Block {
    Request madeFor;
    std::shared_ptr<Staging> staging;
    bool leased = false;
    loop::Clock::time_point idleSince;
  };

  struct Waiting {
    const Chunk* chunk;
    Request request;
    Granted granted;
  };

  struct FreeMemory {
    Place place;
    size_t bytes = 0;
    loop::Deadline validUntil;
  };

  // Succeeds with no lease if the request must wait.
  Error tryAcquire(const Request& request, Lease& lease);
  bool makeRoom(const Request& request, size_t size);
  Lease lend(Block& block, const void* user);
  void serveWaiting();
  void expire();
  bool canBeFreed(const Block& block);
  void discard(const Block& block);
  template <class Predicate>
  void discardIdle(Predicate predicate);

  loop::Engine& engine_;
  Reclaimer reclaimer_;
  // The least recently used first.
  std::list<Block> blocks_;
  std::list<Waiting> waiting_;
  bool serveScheduled_ = false;
  FreeMemory free_;
  loop::Timer expiry_;
};

}  // namespace tensorpipe::gpu
