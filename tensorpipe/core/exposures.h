#pragma once

#include <list>
#include <map>

#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

// The sender's side of the buffers that messages hold back. It cuts each requested load into
// chunks, and has the load's channel expose each until the receiver has taken it.
// Channels' callbacks only mark a load; advance does the work.
class Exposures {
 public:
  explicit Exposures(Link& link) : link_(link) {}

  // For a write with held buffers, when no earlier one has any. Just before its frame leaves:
  // whether the load that the peer will request can be guessed. If so, afterwards: starts it.
  bool prepareGuess(const Op& op);
  void guess(Op& op);

  // `op` is the write that the request names, if there is one.
  Error onRequest(const wire::Request& request, Op* op);
  Error onTaken(const wire::Taken& taken);
  void onCancel(const wire::Cancel& cancel);

  void advance() {
    while (TP_UNLIKELY(!marked_.empty())) step(marked_.pop());
  }

  // Gives up every load that has not been taken whole.
  void abandonAll();
  bool idle() const { return loads_.empty(); }
  void report(PipeInfo& info) const;

 private:
  struct Exposure {
    enum class State { kExposing, kExposed, kOffered, kTaken, kWithdrawing, kGone };

    Chunk chunk;
    State state = State::kExposing;
    std::string locator;
  };

  struct Load {
    Op& op;
    Route& route;
    std::vector<uint32_t> runs;
    Chunk whole;
    channel::Pace pace;
    Cursor uncut;
    size_t cutBytes = 0;
    size_t takenBytes = 0;
    uint64_t chunksCut = 0;
    std::list<Exposure> chunks;
    Error failure;
    bool abandoned = false;
  };

  // The last request that took all that its message held in one place.
  struct Habit {
    Route* route = nullptr;
    Place place;
    bool targetOnHost = false;
  };

  // Stands for the id of a load that has not been requested.
  static constexpr uint64_t kGuess = 0;

  static Error claim(Op& op, const std::vector<uint32_t>& runs);
  static Chunk gather(const Op& op, const std::vector<uint32_t>& runs);
  bool canGuess(const Op& op) const;
  bool adoptGuess(const wire::Request& request, const Op& op, const Route& route);
  Load& add(uint64_t id, Op& op, Route& route, std::vector<uint32_t> runs, bool targetOnHost);
  void learnHabit(const Load& load);
  void mark(uint64_t id);
  void step(uint64_t id);
  void fillWindow(Route& route);
  void exposeNext(uint64_t id, Load& load);
  void abandon(uint64_t id, Load& load);

  Link& link_;
  std::map<uint64_t, Load> loads_;
  Fifo<uint64_t> marked_;
  uint64_t lastId_ = 0;
  Habit habit_;
};

}  // namespace tensorpipe::core
