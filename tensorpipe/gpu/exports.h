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
    char* base = nullptr;
    loop::Clock::time_point sentAt;
    unsigned sendsInARow = 0;
    // Set once the peer has been told of it.
    std::optional<IpcHandle> handle;
    bool refused = false;
  };

  struct Share {
    Memory memory;
    size_t bytes = 0;
    uint32_t source = 0;
  };

  static std::vector<uint32_t> findShares(const Chunk& chunk, std::vector<Share>& shares);
  void chooseNamed(Runtime& runtime, std::vector<Share>& shares, std::vector<Named>& named);
  void review(Runtime& runtime, loop::Clock::time_point now);

  std::unordered_map<uint64_t, Known> known_;
  size_t named_ = 0;
  loop::Deadline reviewAt_;
  loop::Deadline pausedUntil_;
};

}  // namespace tensorpipe::gpu
