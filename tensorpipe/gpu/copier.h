#pragma once

#include <list>
#include <memory>
#include <vector>

#include <tensorpipe/common/fifo.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::gpu {

// The copies that move the bytes of `sources` into `targets`, which are as many.
std::vector<Copy> pairUp(Pieces targets, Pieces sources);

// A service of the engine that runs lists of copies on the library's own streams. It waits for no
// fence. Nothing is in flight when `done` is called, which may be in the call.
class Copier {
 public:
  explicit Copier(loop::Engine& engine) : engine_(engine) {}

  // The device at `place` can address both ends of each copy.
  void copy(const Place& place, std::vector<Copy> copies, Done done);
  // One end of each copy is on another device.
  void copyAcross(const Place& place, std::vector<Copy> copies, Done done);

  // Between a chunk's pieces and one run of memory that its device can address.
  void gather(const Chunk& source, char* run, Done done);
  void scatter(const Chunk& target, const char* run, Done done);

  // Runtime::wake, unless a copy is running there.
  void wake(const Place& place);

 private:
  struct Job {
    std::vector<Copy> copies;
    Done done;
    bool mayBatch;
    // Not for the steps of a pipeline, each of which should end as soon as it can.
    bool mayJoin = false;
    size_t started = 0;
    std::shared_ptr<Queue> queue;
  };

  struct Line {
    Place place;
    size_t running = 0;
    Fifo<std::shared_ptr<Job>> waiting;
  };

  Line& lineOf(const Place& place);
  void add(const Place& place, Job job);
  static std::shared_ptr<Job> takeWaiting(Line& line);
  void start(Line& line, const std::shared_ptr<Job>& job);
  void advance(Line& line, const std::shared_ptr<Job>& job);
  void finish(Line& line, Job& job, const Error& error);

  loop::Engine& engine_;
  std::list<Line> lines_;
};

}  // namespace tensorpipe::gpu
