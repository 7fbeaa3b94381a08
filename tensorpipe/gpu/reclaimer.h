#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>
#include <thread>

#include <tensorpipe/gpu/runtime.h>
#include <tensorpipe/loop/task.h>

namespace tensorpipe::gpu {

// Makes the calls that wait for a whole device, on a thread of its own, when that device is not
// stalled. Behind a stalled stream such a call would hold up every GPU call in the process, perhaps
// the one that the stream waits for.
class Reclaimer {
 public:
  Reclaimer() = default;
  // What a stalled device keeps it from doing is left to the process's next Reclaimer.
  ~Reclaimer();

  void add(const Place& place, std::function<void()> release);
  // Whether a release has waited for longer than a device that makes progress would need.
  bool isBehind() const { return behind_; }

 private:
  struct Batch {
    Place place;
    loop::Deadline patientUntil;
    bool patient = true;
    std::vector<std::function<void()>> releases;
    std::shared_ptr<Event> mark;
  };
  struct Leftovers;

  static bool attempt(Batch& batch, bool hurry);
  void work();

  std::mutex mutex_;
  std::condition_variable wanted_;
  std::list<Batch> batches_;
  std::atomic<bool> behind_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tensorpipe::gpu
