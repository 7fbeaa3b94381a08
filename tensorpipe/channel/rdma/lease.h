#pragma once

#include <memory>
#include <vector>

#include <tensorpipe/channel/rdma/territory.h>

namespace tensorpipe::channel::rdma {

// A range that one key reaches.
struct Segment {
  uint64_t address = 0;
  uint64_t length = 0;
  uint32_t key = 0;

  NOP_STRUCTURE(Segment, address, length, key);
};

// A device's access to the memory of one chunk. Taking and ending it are slow, and any thread may
// do either.
class Lease {
 public:
  enum class Use {
    // The device writes it.
    kTarget,
    // The peer reads it, and not a byte more.
    kSource,
    // The same, but kept regions may serve. Those give a peer no access, so the chunk is shown
    // through windows, which must be bound.
    kSourceWithWindows,
  };

  struct Window {
    ibv::Owned<ibv_mw> handle;
    ibv_mw_bind_info target;
  };

  Error take(Territory& territory, const std::shared_ptr<ibv::Domain>& domain, const Chunk& chunk,
             Use use);
  void end();

  const std::vector<Window>& windows() const { return windows_; }
  // In the chunk's order, with local keys for a target and remote keys for a source.
  std::vector<Segment> segments() const;
  // How many regions had to be registered.
  size_t registrations() const { return registrations_; }
  bool mayBeStale() const;

 private:
  struct Part {
    iovec range;
    std::shared_ptr<ibv::Region> region;
    ibv_mw* window = nullptr;
  };

  bool addWindow(const ibv::Domain& domain, Part& part);

  Use use_ = Use::kTarget;
  size_t registrations_ = 0;
  std::vector<Part> parts_;
  // A region cannot go before its windows.
  std::vector<Window> windows_;
};

}  // namespace tensorpipe::channel::rdma
