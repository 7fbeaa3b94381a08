#include <tensorpipe/channel/mpt/mpt_channel.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/os/socket.h>
#include <tensorpipe/os/system.h>
#include <tensorpipe/transport/uv/tcp_connection.h>

namespace tensorpipe::channel::mpt {
namespace {

constexpr loop::Clock::duration kShortestPause = std::chrono::seconds(1);
constexpr loop::Clock::duration kLongestPause = std::chrono::minutes(10);
constexpr int kPauseGrowth = 8;

void closeSet(std::unique_ptr<LaneSet>& set, const Error& cause) {
  if (!set) return;
  if (cause) logDecision("closing mpt lanes: ", cause.what());
  set->tell({.kind = Note::Kind::kClose, .text = cause ? cause.what() : ""});
  set.reset();
}

Error lanesClosed() {
  return describe<RouteError>("the lanes were closed");
}

}  // namespace

std::string MptChannel::refusal(const Load& load) {
  if (!load.hostToHost()) return unlessHostToHost(load);
  if (loop::Clock::now() < retryAt_) return failure_;
  if (forced_) return {};
  if (load.bytes < 2 * tuning::kSmallestLaneShare) return "the tensors are too small to stripe";
  if (!slower_) slower_ = slowerThanThePipe();
  return *slower_;
}

std::string MptChannel::slowerThanThePipe() const {
  const transport::Connection& connection = host_.connection();
  if (!transport::uv::isTcp(connection)) return "the pipe's own transport is faster than TCP";
  if (os::isWithinHost(connection.socket()) && os::usableCores() <= tuning::kFewCores) {
    return "on one host with so few cores, one connection is faster";
  }
  return {};
}

void MptChannel::expose(const Chunk& chunk, Exposed exposed) {
  if (const Error error = outgoing_ ? Error() : openOutgoing()) {
    closeOutgoing(error);
    return exposed(error, {});
  }
  idle_.cancel();
  const Locator locator{outgoing_->id(), outgoing_->added()};
  exposed_[&chunk] = locator;
  outgoing_->add(chunk);
  exposed({}, wire::encode(locator));
}

void MptChannel::withdraw(const Chunk& chunk, std::function<void()> done) {
  const Locator locator = exposed_.extract(&chunk).mapped();
  const bool current = outgoing_ && outgoing_->id() == locator.set;
  if (current && outgoing_->finished() <= locator.number) closeOutgoing({});
  if (outgoing_ && exposed_.empty()) {
    idle_.start(host_.engine(), tuning::kLaneIdleTime, [this] { closeOutgoing({}); });
  }
  done();
}

Error MptChannel::openOutgoing() {
  const size_t given = std::max(transports_->contexts.size(), transports_->listeners.size());
  const size_t most = given > 0 ? std::min(given, kMostLanes) : tuning::kMostCopyThreads;
  // Even on one core, two flows get more of a network that limits each.
  const size_t lanes = std::min<size_t>(most, std::max(os::usableCores(), 2U));
  outgoing_ = std::make_unique<LaneSet>(host_, *transports_, Direction::kOut, ++setsOpened_, lanes,
                                        [this](const Error& error) {
                                          if (error) closeOutgoing(error);
                                        });
  return outgoing_->open();
}

void MptChannel::closeOutgoing(const Error& cause) {
  closeSet(outgoing_, cause);
}

void MptChannel::pull(const Chunk& chunk, std::string_view bytes, Done done) {
  Locator locator;
  if (!wire::decode(bytes, locator)) {
    return done(describe<ProtocolError>("the peer's mpt channel sent a malformed locator"));
  }
  if (!incoming_ || incoming_->id() != locator.set) {
    return done(failure_.empty() ? lanesClosed() : describe<RouteError>(failure_));
  }
  pulls_.emplace_back(&chunk, std::move(done));
  if (locator.number != incoming_->added()) return closeIncoming({});
  incoming_->add(chunk);
}

void MptChannel::abandon(const Chunk& chunk) {
  const auto isIt = [&](const auto& pull) { return pull.first == &chunk; };
  if (std::any_of(pulls_.begin(), pulls_.end(), isIt)) closeIncoming({});
}

void MptChannel::openIncoming(const Note& request) {
  incoming_ =
      std::make_unique<LaneSet>(host_, *transports_, Direction::kIn, request.set, request.lanes,
                                std::bind_front(&MptChannel::onIncomingChanged, this));
  if (const Error error = incoming_->open()) closeIncoming(error);
}

// Here and below, the last callback may destroy the channel.
void MptChannel::onIncomingChanged(const Error& error) {
  if (error) return closeIncoming(error);
  const auto unfinished = static_cast<ptrdiff_t>(incoming_->added() - incoming_->finished());
  const std::vector finished(std::make_move_iterator(pulls_.begin()),
                             std::make_move_iterator(pulls_.end() - unfinished));
  pulls_.erase(pulls_.begin(), pulls_.end() - unfinished);
  if (!finished.empty()) {
    failure_.clear();
    pause_ = {};
  }
  for (const auto& [chunk, done] : finished) done({});
}

void MptChannel::closeIncoming(const Error& cause) {
  closeSet(incoming_, cause);
  if (cause) {
    failure_ = "a lane failed: " + cause.what();
    pause_ = std::clamp(pause_ * kPauseGrowth, kShortestPause, kLongestPause);
    retryAt_ = loop::Clock::now() + pause_;
  }
  const Error error = cause ? describe<RouteError>(failure_) : lanesClosed();
  for (const auto& [chunk, done] : std::exchange(pulls_, {})) done(error);
}

Error MptChannel::onNote(std::string_view bytes) {
  Note note;
  if (!wire::decode(bytes, note)) {
    return describe<ProtocolError>("the peer's mpt channel sent a malformed note");
  }
  if (note.kind == Note::Kind::kOpen) {
    if (incoming_ || note.lanes == 0 || note.lanes > kMostLanes) {
      return describe<ProtocolError>("the peer asked out of turn for ", note.lanes, " lanes");
    }
    openIncoming(note);
    return {};
  }
  std::unique_ptr<LaneSet>& set = note.fromSender ? incoming_ : outgoing_;
  // It crossed our own kClose.
  if (!set || set->id() != note.set) return {};
  if (note.kind != Note::Kind::kClose) return set->onNote(note);
  set.reset();
  if (note.fromSender) {
    closeIncoming(note.text.empty() ? Error() : describe<RouteError>(printable(note.text)));
  }
  return {};
}

void MptChannel::report(PipeInfo& info) const {
  info.counters["mpt_lanes"] =
      (outgoing_ ? outgoing_->lanes() : 0) + (incoming_ ? incoming_->lanes() : 0);
}

}  // namespace tensorpipe::channel::mpt
