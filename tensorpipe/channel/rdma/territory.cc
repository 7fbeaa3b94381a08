#include <tensorpipe/channel/rdma/territory.h>

#include <tensorpipe/channel/rdma/mover.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/loop/errands.h>

namespace tensorpipe::channel::rdma {

std::unique_ptr<Channel> Territory::open(Host& host) {
  return std::make_unique<Mover>(host, shared_from_this());
}

void offEngine(loop::Engine& engine, const std::function<void()>& work,
               const std::function<void()>& then) {
  if (!engine.service<loop::Errands>().run(work, then)) return;
  work();
  engine.defer(then);
}

}  // namespace tensorpipe::channel::rdma
