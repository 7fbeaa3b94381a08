#pragma once

#include <atomic>

#include <tensorpipe/os/fd.h>

namespace tensorpipe::os {

// The process's one T, which is never destroyed. A forked child makes its own, as another thread
// may have been changing the parent's. Threads that race here each make a T, and one is kept.
template <class T>
T& perProcess() {
  struct Holder {
    const unsigned generation = forkGeneration();
    // Keeps a parent's T reachable, for leak checkers.
    Holder* inherited = nullptr;
    T object;
  };
  static std::atomic<Holder*> current{nullptr};

  Holder* holder = current.load(std::memory_order_acquire);
  if (holder != nullptr && holder->generation == forkGeneration()) return holder->object;
  auto* fresh = new Holder{.inherited = holder};
  if (current.compare_exchange_strong(holder, fresh)) return fresh->object;
  delete fresh;
  return holder->object;
}

}  // namespace tensorpipe::os
