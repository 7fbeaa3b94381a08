#pragma once

#include <atomic>

#include <tensorpipe/os/fd.h>

namespace tensorpipe::transport::ibv {

// The process's one T, which is never destroyed. A forked child gets a new one: its parent's may
// be locked, and holds verbs objects that only the parent may use.
template <class T>
T& perProcess() {
  struct Instance {
    Instance* inherited;
    unsigned generation = os::forkGeneration();
    T value{};
  };
  static std::atomic<Instance*> newest{nullptr};

  Instance* current = newest.load();
  if (current == nullptr || current->generation != os::forkGeneration()) {
    auto* fresh = new Instance{current};
    if (newest.compare_exchange_strong(current, fresh)) return fresh->value;
    delete fresh;
  }
  return current->value;
}

}  // namespace tensorpipe::transport::ibv
