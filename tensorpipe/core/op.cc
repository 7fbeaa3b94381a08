#include <tensorpipe/core/op.h>

#include <tensorpipe/common/text.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::core {

// A thread's recycled operations. It has no destructor, so that it still works, as a pool with no
// room, for calls that come while the thread ends.
class Op::Pool {
 public:
  static Pool& ofThisThread() {
    static thread_local Pool pool;
    return pool;
  }

  Op* take() {
    if (!first_) return new Op;
    room_ += first_->footprint();
    return std::exchange(first_, first_->nextFree_);
  }

  void give(Op* op) {
    if (!opened_) open();
    const size_t footprint = op->footprint();
    if (footprint > room_) return delete op;
    room_ -= footprint;
    op->nextFree_ = std::exchange(first_, op);
  }

 private:
  void open() {
    static thread_local const struct Closer {
      ~Closer() {
        Pool& pool = ofThisThread();
        while (pool.first_) delete pool.take();
        pool.room_ = 0;
      }
    } kCloser;
    opened_ = true;
    room_ = tuning::kPooledOpBytes;
  }

  Op* first_ = nullptr;
  size_t room_ = 0;
  bool opened_ = false;
};

Op& Op::make(Kind kind, Target* target) {
  Op& op = *Pool::ofThisThread().take();
  op.kind = kind;
  op.target_ = target;
  return op;
}

void Op::release() {
  if (references_.load(std::memory_order_acquire) != 1 && references_.fetch_sub(1) != 1) return;
  static_cast<OpState&>(*this) = {};
  if (error) error = {};
  if (addressError) addressError = {};
  items.clear();
  fences.clear();
  frame.clear();
  body.clear();
  references_.store(1, std::memory_order_relaxed);
  done_.store(false, std::memory_order_relaxed);
  Pool::ofThisThread().give(this);
}

size_t Op::footprint() const {
  // The larger the charge for each, the fewer a thread keeps that only ever frees them.
  constexpr size_t kCharge = 16 * tuning::kKiB;
  return kCharge + frame.capacity() + items.capacity() * sizeof(Item) +
         body.capacity() * sizeof(iovec) + layout.buffers.capacity() * sizeof(wire::Source);
}

void Op::reject(Error cause) {
  error = std::move(cause);
  done_.store(true, std::memory_order_relaxed);
}

void Op::count(loop::Engine& engine) {
  if (!std::exchange(counted, true)) engine.countOperations(1);
}

void Op::finish(loop::Engine& engine) {
  if (counted) engine.countOperations(-1);
  if (!fences.empty()) fences.clear();
  if (!classic) engine.noteCompletion();
  if (classic || callback) engine.defer(*this);
  done_.store(true, std::memory_order_release);
}

void Op::attach(loop::Engine& engine, Done then) {
  if (done()) {
    engine.defer([this, then = std::move(then)] {
      then(error);
      release();
    });
  } else if (callback) {
    callback = [first = std::move(callback), then = std::move(then)](const Error& result) {
      first(result);
      then(result);
    };
    release();
  } else {
    callback = std::move(then);
    count(engine);
  }
}

void Op::run() noexcept {
  if (!done_.load(std::memory_order_relaxed)) return target_->begin(*this);
  if (descriptorCallback) {
    descriptorCallback(error, std::move(descriptor));
    descriptorCallback = nullptr;
  } else if (callback) {
    callback(error);
    callback = nullptr;
  }
  release();
}

Chunk Op::chunkIn(Place place) const {
  Chunk chunk;
  chunk.place = place;
  for (const auto& [accelerator, fence] : fences) {
    if (accelerator == place.accelerator) chunk.fence = fence;
  }
  return chunk;
}

void Op::traceStart(const wire::Layout& message) {
  trace::Activity& activity = trace->activity;
  activity.started = loop::Clock::now();
  activity.sequence = sequence;
  activity.tensors = message.buffers.size() - message.payloads;
  activity.bytes = message.bytes;
  if (message.inlineBytes > 0 || message.bytes == 0) noteRoute("inline");
  if (message.lentBytes > 0) noteRoute("lent");
}

void Op::noteRoute(const std::string& route) {
  if (!trace) return;
  std::string& routes = trace->activity.route;
  if (concat("+", routes, "+").find(concat("+", route, "+")) != std::string::npos) return;
  routes.append(routes.empty() ? "" : "+").append(route);
}

}  // namespace tensorpipe::core
