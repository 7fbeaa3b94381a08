#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include <tensorpipe/gpu/runtime.h>
#include <tensorpipe/loop/task.h>

namespace tensorpipe::gpu {

// Decides, for the chunks sent to one peer, which pieces the peer reads where they are and which
// are first packed into a staging buffer.
class Exports {
 public:
  struct Named {
    uint64_t id;
    IpcHandle handle;
  };

  // The chunk's next bytes. Source 0 is the staging buffer, and source N is named[N - 1].
  struct Run {
    uint32_t source;
    size_t offset;
    size_t length;
  };

  struct Plan {
    std::vector<Named> named;
    std::vector<Run> runs;
    // What goes into the staging buffer, back to back.
    Chunk packed;
  };

  Plan plan(const Chunk& chunk, bool mayName);

 private:
  struct Known {
    explicit Known(char* base) : base(base) {}

    char* base;
    loop::Clock::time_point sentAt;
    unsigned sendsInARow = 0;
    // Set once the peer has been told of it.
    std::optional<IpcHandle> handle;
    bool refused = false;
    // Its place among the shares of the last plan that had it.
    uint64_t plan = 0;
    uint32_t share = 0;
  };

  struct Share {
    Memory memory;
    Known* known = nullptr;
    size_t bytes = 0;
    uint32_t source = 0;
  };

  std::vector<uint32_t> findShares(const Chunk& chunk, std::vector<Share>& shares);
  uint32_t shareFor(const Memory& memory, std::vector<Share>& shares);
  void chooseNamed(Runtime& runtime, std::vector<Share>& shares, std::vector<Named>& named);
  void review(Runtime& runtime, loop::Clock::time_point now);

  std::unordered_map<uint64_t, Known> known_;
  uint64_t plans_ = 0;
  size_t named_ = 0;
  loop::Deadline reviewAt_;
  loop::Deadline pausedUntil_;
};

}  // namespace tensorpipe::gpu
