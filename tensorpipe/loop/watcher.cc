#include <tensorpipe/loop/watcher.h>

#include <uv.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::loop {

namespace {

// libuv needs the memory until its next run, which also keeps a running callback alive.
template <class Handle>
void closeHandle(Handle*& handle) {
  if (!handle) return;
  handle->engine.changeLoop();
  uv_close(reinterpret_cast<uv_handle_t*>(&std::exchange(handle, nullptr)->uv),
           [](uv_handle_t* closed) { delete static_cast<Handle*>(closed->data); });
}

}  // namespace

struct Watcher::Handle {
  Engine& engine;
  std::function<void()> onReady;
  int events = 0;
  uv_poll_t uv{};

  static void onEvent(uv_poll_t* poll, int status, int /*events*/) {
    auto& handle = *static_cast<Handle*>(poll->data);
    // libuv stops watching a broken descriptor.
    if (status < 0) handle.events = 0;
    handle.onReady();
  }
};

Error Watcher::open(Engine& engine, int fd, std::function<void()> onReady) {
  close();
  auto handle = std::make_unique<Handle>(Handle{engine, std::move(onReady)});
  if (const int code = uv_poll_init(engine.changeLoop(), &handle->uv, fd)) {
    return makeError<SystemError>("uv_poll_init", -code);
  }
  handle->uv.data = handle.get();
  handle_ = handle.release();
  return {};
}

void Watcher::watch(bool readable, bool writable) {
  const int events = (readable ? UV_READABLE : 0) | (writable ? UV_WRITABLE : 0);
  if (!handle_ || std::exchange(handle_->events, events) == events) return;
  handle_->engine.changeLoop();
  uv_poll_start(&handle_->uv, events, &Handle::onEvent);
}

void Watcher::close() {
  closeHandle(handle_);
}

struct Timer::Handle {
  Engine& engine;
  std::function<void()> onExpiry;
  Timer& owner;
  uv_timer_t uv{};

  static void onEvent(uv_timer_t* timer) {
    auto& handle = *static_cast<Handle*>(timer->data);
    handle.owner.cancel();
    handle.onExpiry();
  }
};

void Timer::start(Engine& engine, std::chrono::milliseconds delay, std::function<void()> onExpiry) {
  cancel();
  handle_ = new Handle{engine, std::move(onExpiry), *this};
  uv_loop_t* loop = engine.changeLoop();
  uv_update_time(loop);
  uv_timer_init(loop, &handle_->uv);
  handle_->uv.data = handle_;
  uv_timer_start(&handle_->uv, &Handle::onEvent, std::max<int64_t>(delay.count(), 0), 0);
}

void Timer::cancel() {
  closeHandle(handle_);
}

}  // namespace tensorpipe::loop
