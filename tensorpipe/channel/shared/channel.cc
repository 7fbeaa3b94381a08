#include <tensorpipe/channel/shared/channel.h>

#include <algorithm>

#include <tensorpipe/channel/shared/factory.h>
#include <tensorpipe/gpu/shareable.h>
#include <tensorpipe/loop/errands.h>
#include <tensorpipe/os/streaming_copy.h>
#include <tensorpipe/share/view.h>

namespace tensorpipe::channel::shared {

std::shared_ptr<Context> create() {
  return std::make_shared<PlainContext<SharedChannel>>(kKind);
}

SharedChannel::~SharedChannel() {
  if (borrower_) borrower_->close();
}

std::string SharedChannel::refusal(const Load& load) {
  if (!load.shareable) return "it moves only share::Memory";
  if (exports() == nullptr) return "it needs the shm transport";
  return unlessHostToHost(load);
}

void SharedChannel::expose(const Chunk& chunk, Exposed exposed) {
  Locator locator;
  locator.reserve(2 * chunk.pieces.size());
  for (const iovec& piece : chunk.pieces) {
    const auto segment = share::Block::findHostSegment(piece.iov_base, piece.iov_len);
    if (!segment) return exposed(describe<RouteError>("a tensor is not in share::Memory"), {});
    if (Error error = exports_.announce(*segment)) return exposed(error, {});
    locator.insert(locator.end(), {segment->id(), segment->offsetOf(piece.iov_base)});
  }
  exposed({}, wire::encode(locator));
}

void SharedChannel::pull(const Chunk& chunk, std::string_view locatorBytes, Done done) {
  Locator locator;
  if (!wire::decode(locatorBytes, locator) || locator.size() != 2 * chunk.pieces.size()) {
    return done(describe<ProtocolError>("the peer's account of its shared memory is malformed"));
  }
  const auto sources = std::make_shared<std::vector<Source>>(chunk.pieces.size());
  for (size_t i = 0; i < sources->size(); i++) {
    Source& source = (*sources)[i];
    source.offset = locator[2 * i + 1];
    if (Error error = imports_.find(locator[2 * i], source.import)) return done(error);
    if (!source.import->onHost()) return done(describe<ProtocolError>("a CPU tensor is on a GPU"));
  }
  if (Error error = locate(chunk, *sources)) return done(error);
  copy(chunk, sources, std::move(done));
}

void SharedChannel::collect(const Chunk& chunk, const Claim& claim, const Done& done) {
  const auto sources = std::make_shared<std::vector<Source>>(claim.tokens.size());
  if (Error error = takeLoans(claim, *sources)) return done(error);

  const auto deliver = [this, &chunk, &claim, sources, done] {
    if (Error error = locate(chunk, *sources)) return done(error);
    if (claim.views.empty()) return copy(chunk, sources, done);
    makeViews(chunk, claim, *sources);
    done({});
  };
  const auto needsMapping = [](const Source& source) { return source.import->needsMapping(); };
  if (std::ranges::none_of(*sources, needsMapping)) return deliver();
  const auto mapAll = [all = sources.get()] {
    for (const Source& source : *all) source.import->map();
  };
  if (Error error = host_.engine().service<loop::Errands>().run(mapAll, deliver)) done(error);
}

Error SharedChannel::takeLoans(const Claim& claim, std::vector<Source>& sources) {
  if (ledgerError_) return describe<RouteError>("nothing can be borrowed: ", ledgerError_.what());
  if (!borrower_) return describe<ProtocolError>("a tensor was lent for another pipe");
  for (size_t i = 0; i < sources.size(); i++) {
    Source& source = sources[i];
    if (Error error = borrower_->take(claim.tokens[i], source.loan)) return error;
    if (Error error = imports_.find(source.loan.segment, source.import)) return error;
    source.offset = source.loan.offset;
  }
  return {};
}

Error SharedChannel::locate(const Chunk& chunk, std::vector<Source>& sources) {
  for (size_t i = 0; i < sources.size(); i++) {
    Source& source = sources[i];
    if (Error error = source.import->locate(source.offset, chunk.pieces[i].iov_len, source.data)) {
      return error;
    }
    if (source.import->device() != sources[0].import->device()) {
      return describe<ProtocolError>("tensors that should be on one device are on several");
    }
  }
  return {};
}

void SharedChannel::makeViews(const Chunk& chunk, const Claim& claim,
                              std::vector<Source>& sources) {
  struct Held {
    explicit Held(Source source) : source(std::move(source)) {}
    // The application's kernels may still be at work on it.
    ~Held() {
      if (!source.loan.inherited()) source.import->medium().settle(source.import->device().index);
    }

    Source source;
  };
  for (size_t i = 0; i < sources.size(); i++) {
    const auto held = std::make_shared<Held>(std::move(sources[i]));
    const Import& import = *held->source.import;
    char* data = held->source.data;
    *claim.views[i] = share::View(std::shared_ptr<void>(held, data), chunk.pieces[i].iov_len,
                                  import.device(), import.medium().wrap(data));
  }
}

void SharedChannel::copy(const Chunk& chunk, const Sources& sources, Done done) {
  const Import& first = *sources->front().import;
  Chunk from{.length = chunk.length, .place = {first.medium().accelerator(), first.device().index}};
  from.pieces.reserve(sources->size());
  for (const Source& source : *sources) {
    from.pieces.push_back({source.data, chunk.pieces[from.pieces.size()].iov_len});
  }
  Done finish = [sources, done = std::move(done)](const Error& error) {
    sources->clear();
    done(error);
  };
  if (from.place.accelerator != nullptr || chunk.place.accelerator != nullptr) {
    return gpu::copyLent(host_.engine(), std::move(from), chunk, std::move(finish));
  }

  const bool streaming = chunk.length >= tuning::kStreamingBytes;
  const auto copySlice = [streaming](Pieces targets, Pieces origins) {
    for (size_t i = 0; i < targets.size(); i++) {
      auto* target = static_cast<char*>(targets[i].iov_base);
      const auto* origin = static_cast<const char*>(origins[i].iov_base);
      if (streaming) {
        os::copyStreaming(target, origin, targets[i].iov_len);
      } else {
        std::memcpy(target, origin, targets[i].iov_len);
      }
    }
    return Error();
  };
  pulls_.run(chunk, addressesOf(from.pieces), copySlice, std::move(finish));
}

Error SharedChannel::onNote(std::string_view bytes) {
  Note note;
  if (!wire::decode(bytes, note) || note.empty()) {
    return describe<ProtocolError>("a note on shared memory is malformed");
  }
  if (const auto* segment = note.get<SegmentNote>()) return imports_.add(*segment);
  if (const auto* question = note.get<QuestionNote>()) return imports_.answer(*question);
  if (const auto* forget = note.get<ForgetNote>()) imports_.forget(forget->id);
  if (const auto* answer = note.get<AnswerNote>()) exports_.onAnswer(*answer);
  if (const auto* ledger = note.get<LedgerNote>()) onLedger(*ledger);
  return {};
}

void SharedChannel::onLedger(const LedgerNote& note) {
  os::Fd ledger;
  os::Fd socket;
  auto borrower = std::make_shared<share::Borrower>();
  ledgerError_ = host_.connection().takeFd(note.ledger, ledger);
  if (!ledgerError_) ledgerError_ = host_.connection().takeFd(note.socket, socket);
  if (!ledgerError_) ledgerError_ = borrower->open(ledger, std::move(socket));
  if (!ledgerError_) borrower_ = std::move(borrower);
}

void SharedChannel::report(PipeInfo& info) const {
  if (exports_.segments() > 0) info.counters["shared_segments"] = exports_.segments();
  if (imports_.segments() > 0) info.counters["mapped_segments"] = imports_.segments();
}

}  // namespace tensorpipe::channel::shared
