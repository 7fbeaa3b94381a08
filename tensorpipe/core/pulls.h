#pragma once

#include <list>
#include <map>

#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

// The receiver's side of the buffers that messages hold back. It groups them into loads, picks each
// load's route, has the channel pull the chunks, and tries the next route after a failure.
// Channels' callbacks only mark a load; advance does the work.
class Pulls {
 public:
  explicit Pulls(Link& link) : link_(link) {}

  // Each load is one of the operation's jobs. A load that no route can carry sets its error.
  // Returns how many buffers were held.
  size_t begin(Op& op, const wire::Layout& layout);

  Error onOffer(const wire::Offer& offer);
  Error onConfirm(const wire::Confirm& confirm);
  void onDecline(const wire::Decline& decline);

  void advance() {
    while (TP_UNLIKELY(!marked_.empty())) step(marked_.pop());
  }

  // Fails every load that is not complete, and every later one.
  void end(const Error& error);
  bool idle() const { return loads_.empty(); }
  void report(PipeInfo& info) const;

 private:
  struct Pull {
    enum class State { kPulling, kPulled, kUnconfirmed, kGone };

    Chunk chunk;
    State state = State::kPulling;
  };

  // What starts afresh on each route.
  struct Attempt {
    Route* route = nullptr;
    Cursor uncut;
    size_t cutBytes = 0;
    size_t receivedBytes = 0;
    uint64_t chunksCut = 0;
    std::list<Pull> chunks;
    Error failure;
    bool abandoned = false;
  };

  struct Load {
    Op& op;
    // Index and value of the sender's device.
    uint16_t sourceIndex;
    Device source;
    bool shareable;
    Chunk whole;
    std::vector<uint32_t> runs;
    size_t nextRoute = 0;
    Attempt attempt;
  };

  void request(std::unique_ptr<Load> load);
  Route* chooseRoute(Load& load);
  Load* find(uint64_t id);
  void pullNext(uint64_t id, Attempt& attempt, const Chunk& whole, size_t length,
                std::string_view locator);
  void abandon(uint64_t id, Attempt& attempt);
  void mark(uint64_t id);
  void step(uint64_t id);

  Link& link_;
  std::map<uint64_t, std::unique_ptr<Load>> loads_;
  Fifo<uint64_t> marked_;
  uint64_t lastId_ = 0;
  Error ended_;
};

}  // namespace tensorpipe::core
