#pragma once

#include <memory>
#include <optional>
#include <unordered_map>

#include <tensorpipe/channel/mpt/lane_set.h>
#include <tensorpipe/loop/task.h>

namespace tensorpipe::channel::mpt {

// Each direction has its own lanes, which the sender opens on first need and closes when idle. A
// chunk that is cut short leaves them out of step, so they are dropped whole and opened anew.
class MptChannel final : public Channel {
 public:
  MptChannel(Host& host, std::shared_ptr<const Transports> transports, bool forced)
      : host_(host), transports_(std::move(transports)), forced_(forced) {}

  std::string refusal(const Load& load) override;
  void expose(const Chunk& chunk, Exposed exposed) override;
  void withdraw(const Chunk& chunk, std::function<void()> done) override;
  void pull(const Chunk& chunk, std::string_view bytes, Done done) override;
  void abandon(const Chunk& chunk) override;
  Error onNote(std::string_view bytes) override;
  void report(PipeInfo& info) const override;

 private:
  struct Locator {
    uint64_t set = 0;
    uint64_t number = 0;
    NOP_STRUCTURE(Locator, set, number);
  };

  std::string slowerThanThePipe() const;
  Error openOutgoing();
  void closeOutgoing(const Error& cause);
  void openIncoming(const Note& request);
  void onIncomingChanged(const Error& error);
  void closeIncoming(const Error& cause);

  Host& host_;
  const std::shared_ptr<const Transports> transports_;
  const bool forced_;

  std::unique_ptr<LaneSet> outgoing_;
  uint64_t setsOpened_ = 0;
  std::unordered_map<const Chunk*, Locator> exposed_;
  loop::Timer idle_;

  std::unique_ptr<LaneSet> incoming_;
  std::vector<std::pair<const Chunk*, Done>> pulls_;
  std::optional<std::string> slower_;
  // After a failure the receiver keeps off the lanes, for longer each time.
  std::string failure_;
  loop::Clock::duration pause_{};
  loop::Clock::time_point retryAt_;
};

}  // namespace tensorpipe::channel::mpt
