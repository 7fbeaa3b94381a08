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
    if (!first_) return makeNew();
    room_ += first_->footprint_;
    return std::exchange(first_, first_->nextFree_);
  }

  void give(Op* op) {
    if (op->footprint_ > room_ && !open(op)) return;
    room_ -= op->footprint_;
    op->nextFree_ = std::exchange(first_, op);
  }

 private:
  TP_RARE static Op* makeNew() { return new Op; }

  // Makes room the first time. Deletes the operation unless it fits then.
  TP_RARE bool open(Op* op) {
    static thread_local const struct Closer {
      ~Closer() {
        Pool& pool = ofThisThread();
        while (pool.first_) delete pool.take();
        pool.room_ = 0;
      }
    } kCloser;
    if (!std::exchange(opened_, true)) room_ = tuning::kPooledOpBytes;
    if (op->footprint_ <= room_) return true;
    delete op;
    return false;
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
  if (TP_UNLIKELY(references_.load(std::memory_order_acquire) != 1) &&
      references_.fetch_sub(1) != 1)
    return;
  if (error || addressError || !fences.empty()) forgetRareState();
  if (kind != Kind::kDescribe) {
    items.clear();
    if (kind == Kind::kWrite) layout.clear();
    frame.clear();
    body.clear();
    footprint_ = kLeastFootprint + frame.capacity() + items.capacity() * sizeof(Item) +
                 body.capacity() * sizeof(iovec) + layout.buffers.capacity() * sizeof(wire::Source);
  }
  static_cast<OpState&>(*this) = {};
  references_.store(1, std::memory_order_relaxed);
  done_.store(false, std::memory_order_relaxed);
  Pool::ofThisThread().give(this);
}

TP_RARE void Op::forgetRareState() {
  error = addressError = {};
  fences.clear();
}

TP_RARE void Op::dropFences() {
  fences.clear();
}

void Op::reject(Error cause) {
  error = std::move(cause);
  done_.store(true, std::memory_order_relaxed);
}

void Op::count(loop::Engine& engine) {
  engine.countOperations(std::exchange(counted, true) ? 0 : 1);
}

void Op::finish(loop::Engine& engine) {
  engine.countOperations(counted ? -1 : 0);
  if (!fences.empty()) dropFences();
  if (!classic) engine.noteCompletion();
  if (classic || TP_UNLIKELY(callback)) engine.defer(*this);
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

TP_HOT void Op::run() noexcept {
  if (TP_UNLIKELY(!done_.load(std::memory_order_relaxed))) return target_->begin(*this);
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

TP_RARE void Op::traceStart(const wire::Layout& message) {
  trace::Activity& activity = trace->activity;
  activity.started = loop::Clock::now();
  activity.sequence = sequence;
  activity.tensors = message.count - message.payloads;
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
