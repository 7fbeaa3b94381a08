#pragma once

#include <functional>

#include <tensorpipe/loop/engine.h>
#include <tensorpipe/loop/errands.h>

namespace tensorpipe::transport::ibv {

// Runs `work` on another thread if there can be one, then `then` on the engine, never in this call.
inline void offEngine(loop::Engine& engine, const std::function<void()>& work,
                      const std::function<void()>& then) {
  if (!engine.service<loop::Errands>().run(work, then)) return;
  work();
  engine.post(then);
}

}  // namespace tensorpipe::transport::ibv
