#include <tensorpipe/transport/ibv/bell.h>

#include <fcntl.h>

#include <map>

#include <tensorpipe/loop/engine.h>

namespace tensorpipe::transport::ibv {
namespace {

struct Bells {
  explicit Bells(loop::Engine& /*engine*/) {}

  std::map<std::string, std::weak_ptr<Bell>> byNic;
};

}  // namespace

Error Bell::of(loop::Engine& engine, const std::shared_ptr<Nic>& nic, std::shared_ptr<Bell>& bell) {
  std::weak_ptr<Bell>& known = engine.service<Bells>().byNic[nic->name];
  bell = known.lock();
  if (bell && !bell->broken_) return {};
  bell = std::make_shared<Bell>();
  if (Error error = bell->open(engine, nic)) return error;
  known = bell;
  return {};
}

Error Bell::open(loop::Engine& engine, const std::shared_ptr<Nic>& nic) {
  nic_ = nic;
  ibv_comp_channel* channel = verbs().createCompChannel(nic->context.get());
  if (Error error = adopt("ibv_create_comp_channel", channel, channel_)) return error;
  if (fcntl(channel->fd, F_SETFL, O_NONBLOCK) != 0) return systemError("fcntl");
  if (Error error = watcher_.open(engine, channel->fd, [this] { onReadable(); })) return error;
  watcher_.watch(true, false);
  return {};
}

void Bell::onReadable() {
  const auto self = shared_from_this();
  // Each queue has rung at most once. Whatever rings meanwhile waits for the next call.
  for (size_t left = hearers_.size(); left > 0; left--) {
    ibv_cq* queue = nullptr;
    void* hearer = nullptr;
    if (verbs().getCqEvent(channel(), &queue, &hearer) == 0) {
      verbs().ackCqEvents(queue, 1);
      static_cast<Hearer*>(hearer)->onRing();
      continue;
    }
    if (errno == EAGAIN || errno == EINTR) return;
    const Error error = verbsError("ibv_get_cq_event");
    broken_ = true;
    watcher_.close();
    while (!hearers_.empty()) hearers_.extract(hearers_.begin()).value()->onBellBroken(error);
    return;
  }
}

}  // namespace tensorpipe::transport::ibv
