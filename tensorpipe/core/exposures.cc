#include <tensorpipe/core/exposures.h>

namespace tensorpipe::core {

namespace {

Error badRequest() {
  return describe<ProtocolError>("the peer asked for buffers that are not on offer");
}

}  // namespace

bool Exposures::canGuess(const Op& op) const {
  const auto first = std::ranges::find(op.items, habit_.place, &Item::place);
  return habit_.route && idle() && first != op.items.end() && !first->claimed;
}

TP_OUT_OF_LINE bool Exposures::prepareGuess(const Op& op) {
  if (!canGuess(op)) return false;
  Chunk whole = op.chunkIn(habit_.place);
  whole.guessed = true;
  habit_.route->channel->beforeGuess(whole);
  return true;
}

TP_OUT_OF_LINE void Exposures::guess(Op& op) {
  if (!canGuess(op)) return;
  std::vector<uint32_t> runs;
  uint32_t index = 0;
  for (const Item& item : op.items) {
    if (item.place == habit_.place) wire::appendToRuns(runs, index);
    index++;
  }
  Load& load = add(kGuess, op, *habit_.route, std::move(runs), habit_.targetOnHost);
  load.whole.guessed = true;
  // Further chunks would need the receiver to make room for them.
  load.whole.length <= load.pace.chunkBytes ? exposeNext(kGuess, load) : abandon(kGuess, load);
}

Error Exposures::onRequest(const wire::Request& request, Op* op) {
  Route* route = link_.routeAt(request.route);
  if (!op || !route || request.load != ++lastId_) return badRequest();
  if (Error error = claim(*op, request.runs)) return error;
  // The receiver's word is not enough to hand GPU memory to a channel for host memory.
  if (op->items[request.runs[0]].place.accelerator && !route->channel->needsLocator()) {
    return badRequest();
  }
  if (adoptGuess(request, *op, *route)) return {};
  learnHabit(add(request.load, *op, *route, request.runs, request.targetOnHost));
  // Otherwise an earlier load's step exposes this one, which keeps their offers in order.
  if (route->waitingLoads.empty()) mark(request.load);
  route->waitingLoads.push(request.load);
  return {};
}

TP_HOT Error Exposures::claim(Op& op, const std::vector<uint32_t>& runs) {
  if (runs.empty() || runs.size() % 2 != 0 || runs[0] >= op.items.size()) return badRequest();
  const Place place = op.items[runs[0]].place;
  for (size_t run = 0; run < runs.size(); run += 2) {
    const size_t first = runs[run];
    const size_t count = runs[run + 1];
    if (count == 0 || first + count > op.items.size()) return badRequest();
    for (Item& item : std::span(op.items).subspan(first, count)) {
      if (std::exchange(item.claimed, true) || item.place != place) return badRequest();
    }
  }
  return {};
}

TP_HOT Chunk Exposures::gather(const Op& op, const std::vector<uint32_t>& runs) {
  Chunk whole = op.chunkIn(op.items[runs[0]].place);
  whole.pieces.reserve(runs[1]);
  for (size_t run = 0; run < runs.size(); run += 2) {
    for (const Item& item : std::span(op.items).subspan(runs[run], runs[run + 1])) {
      whole.pieces.push_back({item.data, item.length});
      whole.length += item.length;
    }
  }
  return whole;
}

// A guess that the request proves wrong is abandoned.
bool Exposures::adoptGuess(const wire::Request& request, const Op& op, const Route& route) {
  const auto entry = loads_.find(kGuess);
  if (entry == loads_.end() || &entry->second.op != &op) return false;
  Load& load = entry->second;
  if (op.items[request.runs[0]].place != load.whole.place) return false;
  if (load.abandoned || load.failure || &load.route != &route || load.runs != request.runs ||
      load.whole.peerOnHost != request.targetOnHost) {
    abandon(kGuess, load);
    return false;
  }
  auto node = loads_.extract(entry);
  node.key() = request.load;
  loads_.insert(std::move(node));
  Chunk& chunk = load.chunks.front().chunk;
  chunk.id = wire::chunkId(request.load, 0);
  chunk.guessed = false;
  load.route.channel->guessWasRight(chunk);
  mark(request.load);
  return true;
}

Exposures::Load& Exposures::add(uint64_t id, Op& op, Route& route, std::vector<uint32_t> runs,
                                bool targetOnHost) {
  Chunk whole = gather(op, runs);
  Load& load = loads_.emplace(id, Load{op, route, std::move(runs), std::move(whole)}).first->second;
  op.jobs++;
  load.whole.id = wire::chunkId(id, 0);
  load.whole.peerOnHost = targetOnHost;
  load.uncut = Cursor(load.whole.pieces);
  if (!route.channel->needsLocator()) {
    load.pace.window = std::numeric_limits<size_t>::max();
    return load;
  }
  load.pace = route.channel->pace(load.whole);
  load.pace.window = std::clamp<size_t>(load.pace.window, 1, wire::kMostOpenChunks);
  load.pace.chunkBytes =
      std::max(load.pace.chunkBytes, (load.whole.length >> wire::kChunkNumberBits) + 1);
  return load;
}

void Exposures::learnHabit(const Load& load) {
  const Place place = load.whole.place;
  if (load.route.channel->gainsByGuessing() &&
      std::ranges::count(load.op.items, place, &Item::place) == std::ssize(load.whole.pieces)) {
    habit_ = {&load.route, place, load.whole.peerOnHost};
  } else if (place == habit_.place) {
    habit_ = {};
  }
}

Error Exposures::onTaken(const wire::Taken& taken) {
  const auto entry = loads_.find(wire::loadOf(taken.chunk));
  // This frame has crossed a Decline.
  if (entry == loads_.end() || entry->second.abandoned) return {};
  Load& load = entry->second;
  const auto exposure = std::ranges::find(load.chunks, taken.chunk,
                                          [](const Exposure& each) { return each.chunk.id; });
  if (exposure == load.chunks.end() || exposure->state != Exposure::State::kOffered) {
    return describe<ProtocolError>("the peer took a chunk that was not offered");
  }
  exposure->state = Exposure::State::kTaken;
  load.takenBytes += exposure->chunk.length;
  if (load.route.channel->needsConfirmation(exposure->chunk.length)) {
    link_.send(wire::Confirm{taken.chunk});
    load.op.end = link_.open ? link_.writer.queued() : std::numeric_limits<uint64_t>::max();
  }
  mark(entry->first);
  return {};
}

void Exposures::onCancel(const wire::Cancel& cancel) {
  const auto entry = loads_.find(cancel.load);
  if (entry == loads_.end()) return;
  entry->second.route.passOver("at the peer: " + printable(cancel.reason));
  abandon(entry->first, entry->second);
}

void Exposures::abandonAll() {
  for (auto& [id, load] : loads_) {
    if (load.takenBytes < load.whole.length) abandon(id, load);
  }
}

void Exposures::abandon(uint64_t id, Load& load) {
  if (std::exchange(load.abandoned, true)) return;
  for (size_t run = 0; id != kGuess && run < load.runs.size(); run += 2) {
    for (Item& item : std::span(load.op.items).subspan(load.runs[run], load.runs[run + 1])) {
      item.claimed = false;
    }
  }
  for (Exposure& exposure : load.chunks) {
    if (exposure.state >= Exposure::State::kTaken) continue;
    exposure.chunk.abandoned = true;
    if (exposure.state == Exposure::State::kExposing) load.route.channel->abandon(exposure.chunk);
  }
  mark(id);
}

void Exposures::mark(uint64_t id) {
  if (marked_.empty() || marked_.back() != id) marked_.push(id);
  link_.surroundings.requestFlush();
}

TP_OUT_OF_LINE void Exposures::step(uint64_t id) {
  using State = Exposure::State;
  const auto entry = loads_.find(id);
  if (entry == loads_.end()) return;
  Load& load = entry->second;
  Route& route = load.route;
  if (load.failure && !load.abandoned) {
    route.passOver(load.failure.what());
    if (id != kGuess) link_.send(wire::Decline{id, load.failure.what()});
    abandon(id, load);
  }

  bool mayOffer = id != kGuess && !load.abandoned;
  for (Exposure& exposure : load.chunks) {
    mayOffer = mayOffer && exposure.state != State::kExposing;
    if (exposure.state == State::kExposed && mayOffer) {
      exposure.state = State::kOffered;
      if (route.channel->needsLocator()) {
        link_.send(
            wire::Offer{exposure.chunk.id, exposure.chunk.length, std::move(exposure.locator)});
      }
    }
    const bool open = exposure.state == State::kExposed || exposure.state == State::kOffered;
    if (exposure.state == State::kTaken || (open && load.abandoned)) {
      exposure.state = State::kWithdrawing;
      route.channel->withdraw(exposure.chunk, [this, &exposure] {
        exposure.state = State::kGone;
        mark(wire::loadOf(exposure.chunk.id));
      });
    }
  }
  route.exposed -=
      load.chunks.remove_if([](const Exposure& each) { return each.state == State::kGone; });

  if (load.chunks.empty() && (load.abandoned || load.takenBytes == load.whole.length)) {
    if (!load.abandoned) {
      load.op.heldLeft -= load.whole.pieces.size();
      load.op.noteRoute(route.report.name);
      route.report.sent.buffers += load.whole.pieces.size();
      route.report.sent.bytes += load.whole.length;
    }
    load.op.jobs--;
    loads_.erase(entry);
  }
  fillWindow(route);
}

void Exposures::fillWindow(Route& route) {
  while (!route.waitingLoads.empty()) {
    const auto entry = loads_.find(route.waitingLoads.front());
    Load* load = entry == loads_.end() ? nullptr : &entry->second;
    if (!load || load->abandoned || load->failure || load->cutBytes == load->whole.length) {
      route.waitingLoads.pop();
    } else if (route.exposed < load->pace.window) {
      exposeNext(entry->first, *load);
    } else {
      return;
    }
  }
}

void Exposures::exposeNext(uint64_t id, Load& load) {
  Exposure& exposure = load.chunks.emplace_back(Exposure{
      cutChunk(load.whole, load.uncut, load.pace.chunkBytes, wire::chunkId(id, load.chunksCut++))});
  load.cutBytes += exposure.chunk.length;
  load.route.exposed++;
  load.route.channel->expose(
      exposure.chunk, [this, &load, &exposure](const Error& error, std::string locator) {
        exposure.state = error ? Exposure::State::kGone : Exposure::State::kExposed;
        exposure.locator = std::move(locator);
        if (!load.failure) load.failure = error;
        mark(wire::loadOf(exposure.chunk.id));
      });
}

void Exposures::report(PipeInfo& info) const {
  const auto first = loads_.upper_bound(kGuess);
  if (first == loads_.end()) return;
  const Load& load = first->second;
  const bool exposing =
      !load.chunks.empty() && load.chunks.front().state == Exposure::State::kExposing;
  info.pending.push_back(concat("sending over ", load.route.report.name, ": ", load.takenBytes,
                                " of ", load.whole.length, " bytes taken; waiting for ",
                                exposing ? "this side's stream or channel" : "the peer"));
}

}  // namespace tensorpipe::core
