#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include <tensorpipe/common/byte_queue.h>
#include <tensorpipe/common/chunk.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/loop/task.h>
#include <tensorpipe/trace/hooks.h>
#include <tensorpipe/wire/descriptor.h>

namespace tensorpipe::core {

// One buffer of an operation.
struct Item {
  char* data = nullptr;
  size_t length = 0;
  Place place;
  // Sender: a load has it.
  bool claimed = false;
  // Sender: it has a token, and no data.
  bool isLent = false;
  // Receiver: its data is a share::View.
  bool isView = false;
};

// What an Op starts afresh with.
struct OpState {
  enum class Kind { kWrite, kDescribe, kRead, kPeek, kRecv, kRecvInto, kBorrow, kReady, kAccept };

  Kind kind = Kind::kWrite;
  // It came through the callback API, where a mistake fails the whole pipe.
  bool classic = false;
  bool counted = false;
  // What a peek, a recv or an accept fills.
  void* result = nullptr;
  // How many of a reader's items are payloads.
  size_t payloads = 0;

  uint64_t sequence = 0;
  // Sender: held buffers that the receiver has not taken.
  size_t heldLeft = 0;
  // Sender: where in the stream its last frame ends.
  uint64_t end = 0;
  // Work that may still touch its buffers.
  size_t jobs = 0;
};

// One call's operation. It is prepared on the caller's thread, belongs to the engine from when it
// is submitted until it is done, and is then recycled with its memory.
class Op final : public OpState, public loop::Task {
 public:
  // A pipe or a listener.
  class Target {
   public:
    virtual loop::Engine& engine() = 0;
    // The rest runs on the engine.
    virtual void begin(Op& op) = 0;
    // Finishes it with CancelledError if it has not started.
    virtual bool withdraw(Op& op) = 0;
    virtual void close() = 0;

   protected:
    ~Target() = default;
  };

  struct Trace {
    trace::Activity activity;
    trace::Range range;
  };

  // The caller gets the one reference. A callback uses up one.
  static Op& make(Kind kind, Target* target);
  void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
  void release();

  Target& target() const { return *target_; }
  bool done() const { return done_.load(std::memory_order_acquire); }

  // Before it is submitted: it has failed, and never will be.
  void reject(Error cause);

  // On the engine.

  // Keeps the engine going while nobody waits for it.
  void count(loop::Engine& engine);
  // Publishes `error`. Afterwards it must not be touched.
  void finish(loop::Engine& engine);
  // Adds a callback, whether it is done or not.
  void attach(loop::Engine& engine, Done then);

  // A chunk of its buffers in `place`, with no piece yet.
  Chunk chunkIn(Place place) const;
  // Tells the trace, if there is one.
  void noteStart(const wire::Layout& message) {
    if (trace) traceStart(message);
  }
  void noteRoute(const std::string& route);

  Error error;
  Done callback;
  std::function<void(const Error&, Descriptor)> descriptorCallback;
  Descriptor descriptor;

  // A reader's buffers, or those that a writer holds back.
  std::vector<Item> items;
  std::vector<std::pair<Accelerator*, std::shared_ptr<Fence>>> fences;
  // Why a reader's item has no address. It matters only if the tensor turns out to have bytes.
  Error addressError;

  // Sender: the message, and the start of its frame.
  wire::Layout layout;
  ByteQueue frame;
  // Sender: all of the frame, from that start on. Receiver: where the frame's body goes.
  std::vector<iovec> body;

  std::unique_ptr<Trace> trace;

 private:
  class Pool;

  // The larger the charge for each, the fewer a thread keeps that only ever frees them.
  static constexpr size_t kLeastFootprint = 128 * tuning::kKiB;

  Op() = default;
  ~Op() = default;

  // Begins it, or once it is done, calls back.
  void run() noexcept override;
  void traceStart(const wire::Layout& message);
  void forgetRareState();
  void dropFences();

  Target* target_ = nullptr;
  Op* nextFree_ = nullptr;
  size_t footprint_ = kLeastFootprint;
  std::atomic<unsigned> references_{1};
  std::atomic<bool> done_{false};
};

}  // namespace tensorpipe::core
