#include <tensorpipe/core/operation.h>

#include <tensorpipe/core/access.h>
#include <tensorpipe/core/context_state.h>

namespace tensorpipe {

namespace {

using core::Op;

TP_OUT_OF_LINE Error whyNoWaiting(const loop::Engine& engine) {
  if (engine.inherited()) return core::inheritedError();
  if (!engine.heldByThisThread()) return {};
  return describe<LogicError>("a blocking call cannot be made from a callback of the same context");
}

Error timedOut(const char* consequence) {
  return describe<TimeoutError>("timed out; the operation ", consequence);
}

bool runEngineFor(Op& op, loop::Task* first, const Timeout& timeout) {
  const auto isDone = [&op] { return op.done(); };
  return op.target().engine().wait(first, loop::Condition(&isDone), loop::deadlineAfter(timeout));
}

TP_RARE bool withdraw(Op& op) {
  bool withdrawn = false;
  op.target().engine().call([&] { withdrawn = !op.done() && op.target().withdraw(op); });
  return withdrawn;
}

// Uses up a reference to the operation.
void attach(Op& op, Done then) {
  loop::Engine& engine = op.target().engine();
  engine.submit(
      [&op, &engine, then = std::move(then)]() mutable { op.attach(engine, std::move(then)); });
}

TP_RARE void beginTrace(Op& op) {
  const bool isWrite = op.kind == Op::Kind::kWrite;
  if (!isWrite && op.kind != Op::Kind::kRead && op.kind != Op::Kind::kRecv &&
      op.kind != Op::Kind::kRecvInto && op.kind != Op::Kind::kBorrow) {
    return;
  }
  op.trace = std::make_unique<Op::Trace>();
  op.trace->activity.direction = isWrite ? trace::Direction::kSend : trace::Direction::kReceive;
  op.trace->activity.queued = loop::Clock::now();
  op.trace->range = trace::begin(op.trace->activity.direction);
}

}  // namespace

namespace core {

TP_OUT_OF_LINE void Access::submitForCallback(Op& op, const Error& mistake) {
  loop::Engine& engine = op.target().engine();
  if (engine.inherited()) {
    // No engine runs here, so the callback fires in the call.
    op.reject(inheritedError());
    return static_cast<loop::Task&>(op).run();
  }
  if (mistake) op.error = mistake;
  if (trace::enabled()) beginTrace(op);
  engine.submit(op);
}

TP_OUT_OF_LINE void Access::submitOrReject(Op& op, const Error& mistake) {
  loop::Engine& engine = op.target().engine();
  if (mistake || engine.inherited()) return op.reject(mistake ? mistake : inheritedError());
  if (trace::enabled()) beginTrace(op);
  engine.submit(op);
}

TP_HOT bool Access::runUntil(Op& op, const Error& mistake, const Timeout& timeout, Error& result) {
  const loop::Engine& engine = op.target().engine();
  if (mistake || engine.inherited() || engine.heldByThisThread()) {
    result = mistake ? mistake : whyNoWaiting(engine);
  } else {
    if (trace::enabled()) beginTrace(op);
    if (!runEngineFor(op, &op, timeout) && withdraw(op)) {
      result = timedOut("had not started, and is withdrawn");
    } else if (!op.done()) {
      result = timedOut("goes on");
      return false;
    } else if (op.error) {
      result = op.error;
    }
  }
  op.release();
  return true;
}

Operation Access::wrap(Op& op, std::shared_ptr<void> owner) {
  Operation operation;
  operation.op_ = &op;
  operation.owner_ = std::move(owner);
  return operation;
}

}  // namespace core

Operation& Operation::operator=(Operation&& other) noexcept {
  Operation taken(std::move(other));
  std::swap(op_, taken.op_);
  std::swap(owner_, taken.owner_);
  return *this;
}

bool Operation::done() const {
  return op_->done();
}

Error Operation::wait(Timeout timeout) const {
  if (!op_->done()) {
    if (Error error = whyNoWaiting(op_->target().engine())) return error;
    if (!runEngineFor(*op_, nullptr, timeout)) return timedOut("goes on");
  }
  return op_->error;
}

bool Operation::cancel() const {
  return !op_->done() && !op_->target().engine().inherited() && withdraw(*op_);
}

void Operation::whenDone(std::function<void(const Error&)> callback) const {
  if (op_->target().engine().inherited()) return callback(core::inheritedError());
  op_->retain();
  attach(*op_,
         [callback = std::move(callback), owner = owner_](const Error& error) { callback(error); });
}

void Operation::detach(std::shared_ptr<void> buffers) {
  Op& op = *std::exchange(op_, nullptr);
  auto owner = std::move(owner_);
  if (op.done()) return op.release();
  if (op.target().engine().inherited()) return;
  attach(op, [buffers = std::move(buffers), owner = std::move(owner)](const Error& /*error*/) {});
}

bool Operation::waitForAny(const std::vector<const Operation*>& operations, Timeout timeout) {
  const auto anyIsDone = [&] { return std::ranges::any_of(operations, &Operation::done); };
  if (operations.empty() || anyIsDone()) return !operations.empty();
  loop::Engine& engine = operations.front()->op_->target().engine();
  if (Error error = whyNoWaiting(engine)) throw Exception(error);
  for (const Operation* operation : operations) {
    if (&operation->op_->target().engine() == &engine) continue;
    throw Exception(describe<LogicError>("waitForAny needs operations of one context"));
  }
  return engine.wait(nullptr, loop::Condition(&anyIsDone), loop::deadlineAfter(timeout));
}

TP_OUT_OF_LINE void Operation::drop() {
  Op& op = *op_;
  loop::Engine& engine = op.target().engine();
  if (!op.done() && !engine.inherited()) {
    engine.call([&] {
      if (!op.done() && !op.target().withdraw(op)) op.target().close();
    });
    const auto isDone = [&op] { return op.done(); };
    engine.heldByThisThread() ? engine.runWithoutCallbacks(loop::Condition(&isDone))
                              : void(runEngineFor(op, nullptr, kForever));
  }
  detach(nullptr);
}

}  // namespace tensorpipe
