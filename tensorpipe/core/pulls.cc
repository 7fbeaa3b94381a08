#include <tensorpipe/core/pulls.h>

#include <tensorpipe/common/log.h>

namespace tensorpipe::core {

TP_HOT size_t Pulls::begin(Op& op, const wire::Layout& layout) {
  std::vector<std::unique_ptr<Load>> loads;
  uint32_t held = 0;
  for (size_t index = 0; index < layout.buffers.size(); index++) {
    const wire::Source& source = layout.buffers[index];
    if (!source.held) continue;
    const Item& target = op.items[index];
    auto match = std::ranges::find_if(loads, [&](const auto& load) {
      return load->sourceIndex == source.device && load->shareable == source.shareable &&
             load->whole.place == target.place;
    });
    if (match == loads.end()) {
      match = loads.emplace(match, new Load{op, source.device, layout.devices[source.device],
                                            source.shareable, op.chunkIn(target.place)});
      if (loads.size() == 1) loads.front()->whole.pieces.reserve(layout.count - index);
    }
    Load& load = **match;
    load.whole.pieces.push_back({target.data, source.length});
    load.whole.length += source.length;
    wire::appendToRuns(load.runs, held++);
  }
  op.jobs += loads.size();
  for (auto& load : loads) {
    load->whole.peerOnHost = load->source.type == "cpu";
    request(std::move(load));
  }
  return held;
}

Route* Pulls::chooseRoute(Load& load) {
  const channel::Load summary{load.source, load.whole.place, load.whole.length,
                              load.whole.pieces.size(), load.shareable};
  while (load.nextRoute < link_.routes.size()) {
    Route& route = *link_.routes[load.nextRoute++];
    if (!route.channel) continue;
    std::string refusal = route.channel->refusal(summary);
    if (refusal.empty()) return &route;
    route.passOver(std::move(refusal));
  }
  const Place target = load.whole.place;
  std::string reasons;
  for (const auto& route : link_.routes) {
    reasons += concat("; ", printable(route->report.name), ": ", route->report.passedOver);
  }
  load.op.error = describe<RouteError>(
      "no channel moves tensors from ", printable(load.source.toString()), " to ",
      target.accelerator ? target.accelerator->deviceType() : "cpu", ":", target.device, reasons);
  return nullptr;
}

TP_OUT_OF_LINE void Pulls::request(std::unique_ptr<Load> load) {
  if (ended_ && !load->op.error) load->op.error = ended_;
  Route* route = load->op.error ? nullptr : chooseRoute(*load);
  if (!route) {
    load->op.jobs--;
    return;
  }
  const uint64_t id = ++lastId_;
  load->attempt = {route, Cursor(load->whole.pieces)};
  if (!route->channel->needsLocator())
    pullNext(id, load->attempt, load->whole, load->whole.length, {});
  link_.send(wire::Request{id, load->op.sequence, route->peerIndex,
                           load->whole.place.accelerator == nullptr, load->runs});
  loads_.emplace(id, std::move(load));
}

// A frame may cross the Cancel of its load.
Pulls::Load* Pulls::find(uint64_t id) {
  const auto entry = loads_.find(id);
  return entry == loads_.end() || entry->second->attempt.abandoned ? nullptr : entry->second.get();
}

Error Pulls::onOffer(const wire::Offer& offer) {
  const uint64_t id = wire::loadOf(offer.chunk);
  Load* load = find(id);
  if (!load || load->attempt.failure) return {};
  Attempt& attempt = load->attempt;
  // Confirmations and offers come in order, so the sender's window holds here too.
  if (offer.chunk != wire::chunkId(id, attempt.chunksCut) || offer.length == 0 ||
      offer.length > load->whole.length - attempt.cutBytes ||
      attempt.chunks.size() >= 2 * wire::kMostOpenChunks) {
    return describe<ProtocolError>("the peer offered a chunk that was not asked for");
  }
  pullNext(id, attempt, load->whole, offer.length, offer.locator);
  return {};
}

void Pulls::pullNext(uint64_t id, Attempt& attempt, const Chunk& whole, size_t length,
                     std::string_view locator) {
  Pull& pull = attempt.chunks.emplace_back(
      Pull{cutChunk(whole, attempt.uncut, length, wire::chunkId(id, attempt.chunksCut++))});
  attempt.cutBytes += length;
  attempt.route->channel->pull(pull.chunk, locator,
                               [this, id, &attempt, &pull](const Error& error) {
                                 pull.state = error ? Pull::State::kGone : Pull::State::kPulled;
                                 if (!attempt.failure) attempt.failure = error;
                                 mark(id);
                               });
}

Error Pulls::onConfirm(const wire::Confirm& confirm) {
  Load* load = find(wire::loadOf(confirm.chunk));
  if (!load) return {};
  Attempt& attempt = load->attempt;
  const auto pull = std::ranges::find(attempt.chunks, confirm.chunk,
                                      [](const Pull& each) { return each.chunk.id; });
  if (pull == attempt.chunks.end() || pull->state != Pull::State::kUnconfirmed) {
    return describe<ProtocolError>("the peer confirmed a chunk that was not taken");
  }
  attempt.receivedBytes += pull->chunk.length;
  attempt.chunks.erase(pull);
  mark(wire::loadOf(confirm.chunk));
  return {};
}

void Pulls::onDecline(const wire::Decline& decline) {
  Load* load = find(decline.load);
  if (!load) return;
  load->attempt.route->passOver("at the peer: " + printable(decline.reason));
  abandon(decline.load, load->attempt);
}

void Pulls::end(const Error& error) {
  if (!ended_) ended_ = error;
  for (auto& [id, load] : loads_) {
    if (load->attempt.receivedBytes < load->whole.length) abandon(id, load->attempt);
  }
}

void Pulls::abandon(uint64_t id, Attempt& attempt) {
  if (std::exchange(attempt.abandoned, true)) return;
  for (Pull& pull : attempt.chunks) {
    if (pull.state != Pull::State::kPulling) continue;
    pull.chunk.abandoned = true;
    attempt.route->channel->abandon(pull.chunk);
  }
  mark(id);
}

void Pulls::mark(uint64_t id) {
  if (marked_.empty() || marked_.back() != id) marked_.push(id);
  link_.surroundings.requestFlush();
}

TP_OUT_OF_LINE void Pulls::step(uint64_t id) {
  using State = Pull::State;
  const auto entry = loads_.find(id);
  if (entry == loads_.end()) return;
  Load& load = *entry->second;
  Attempt& attempt = load.attempt;
  Route& route = *attempt.route;
  if (attempt.failure && !attempt.abandoned) {
    route.passOver(attempt.failure.what());
    link_.send(wire::Cancel{id, attempt.failure.what()});
    abandon(id, attempt);
  }

  for (Pull& pull : attempt.chunks) {
    if (attempt.abandoned) {
      if (pull.state != State::kPulling) pull.state = State::kGone;
    } else if (pull.state == State::kPulled) {
      link_.send(wire::Taken{pull.chunk.id});
      const bool doubtful = route.channel->needsConfirmation(pull.chunk.length);
      pull.state = doubtful ? State::kUnconfirmed : State::kGone;
      if (pull.state == State::kGone) attempt.receivedBytes += pull.chunk.length;
    }
  }
  attempt.chunks.remove_if([](const Pull& each) { return each.state == State::kGone; });
  if (!attempt.chunks.empty()) return;

  if (attempt.abandoned) {
    request(std::move(loads_.extract(entry).mapped()));
  } else if (attempt.receivedBytes == load.whole.length) {
    if (route.report.received.buffers == 0) {
      logDecision("channel ", printable(route.report.name), " has carried its first tensors");
    }
    route.report.received.buffers += load.whole.pieces.size();
    route.report.received.bytes += load.whole.length;
    load.op.noteRoute(route.report.name);
    load.op.jobs--;
    loads_.erase(entry);
  }
}

void Pulls::report(PipeInfo& info) const {
  if (loads_.empty()) return;
  const Load& load = *loads_.begin()->second;
  const Attempt& attempt = load.attempt;
  const bool pulling =
      !attempt.chunks.empty() && attempt.chunks.front().state == Pull::State::kPulling;
  info.pending.push_back(concat("receiving over ", attempt.route->report.name, ": ",
                                attempt.receivedBytes, " of ", load.whole.length,
                                " bytes arrived; waiting for ",
                                pulling ? "the channel, or this side's stream" : "the peer"));
}

}  // namespace tensorpipe::core
