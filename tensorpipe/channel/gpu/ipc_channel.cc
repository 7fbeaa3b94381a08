// From GPU to GPU between two processes: the receiver maps the sender's memory and copies once.
#include <map>

#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/channel/gpu/herald.h>
#include <tensorpipe/channel/gpu/runtime_context.h>
#include <tensorpipe/channel/gpu/staged_channel.h>
#include <tensorpipe/gpu/exports.h>
#include <tensorpipe/gpu/imports.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/os/system.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::gpu {

NOP_EXTERNAL_STRUCTURE(Exports::Named, id, handle);
NOP_EXTERNAL_STRUCTURE(Exports::Run, source, offset, length);

namespace {

// The two ways to show device memory to another process.
enum class Sharing : uint8_t { kHandle, kDescriptor };

struct Identity {
  std::string boot;
  std::string process;
  NOP_STRUCTURE(Identity, boot, process);
};

// It only saves attempts that are sure to fail: the first real copy is the proof.
struct OwnIdentity : Identity {
  OwnIdentity() {
    os::contentsOf("/proc/sys/kernel/random/boot_id") >> boot;
    if (os::randomBytes(16, process)) process.clear();
  }
};

// Every note after the Identity. It is about one of the sender's devices.
struct Note {
  enum class Kind : uint8_t {
    // From the sender: it has no more work to give the device before its next offer.
    kOfferComing,
    // From the receiver: it could not map the device's memory in this way.
    kCannotMap,
    // From the sender: the descriptor is of no more use.
    kRecall,
  };

  Kind kind = Kind::kOfferComing;
  int device = 0;
  Sharing sharing = Sharing::kHandle;
  // The device's UUID, or why it could not be mapped.
  std::string text;
  uint64_t descriptor = 0;
  NOP_STRUCTURE(Note, kind, device, sharing, text, descriptor);
};

struct Locator {
  std::string version;
  int device = 0;
  std::string uuid;
  std::vector<Exports::Named> named;
  std::vector<Exports::Run> runs;
  // Of the staging buffer. The size is zero if there is none.
  Exports::Named staging{};
  size_t stagingSize = 0;
  Sharing stagingBy = Sharing::kHandle;
  uint64_t descriptor = 0;
  NOP_STRUCTURE(Locator, version, device, uuid, named, runs, staging, stagingSize, stagingBy,
                descriptor);
};

Error malformed(const char* what) {
  return describe<ProtocolError>("the peer's GPU channel sent a malformed ", what);
}

class IpcChannel final : public StagedChannel {
 public:
  IpcChannel(channel::Host& host, Runtime& runtime)
      : StagedChannel(host),
        runtime_(runtime),
        imports_(host.engine(), 2 * tuning::kMappingsPerPipe, tuning::kMappingIdleTime) {
    host.note(wire::encode<Identity>(os::perProcess<OwnIdentity>()));
  }

  Error onNote(std::string_view bytes) override {
    if (!peer_) return wire::decode(bytes, peer_.emplace()) ? Error() : malformed("note");
    Note note;
    if (!wire::decode(bytes, note) || note.sharing > Sharing::kDescriptor) return malformed("note");
    if (note.kind == Note::Kind::kOfferComing) {
      if (lastTarget_ && note.text == uuidOf(*lastTarget_))
        copier().wake({&runtime_, *lastTarget_});
      return {};
    }
    if (note.kind == Note::Kind::kRecall) return dropDescriptor(note.descriptor), Error();
    if (!uuids_.contains(note.device)) return malformed("note");
    pause(note.device, note.sharing, printable(note.text));
    return {};
  }

  std::string refusal(const channel::Load& load) override {
    if (std::string reason = unlessGpuToGpu(load, runtime_); !reason.empty()) return reason;
    const Identity& own = os::perProcess<OwnIdentity>();
    if (!peer_ || peer_->boot != own.boot) return "the peer is on another host";
    if (peer_->process == own.process) return "the peer is this process";
    if (fitsInLocator(load.bytes)) return {};
    const auto found = pairs_.find({load.source.index, load.target.device});
    return found == pairs_.end() ? "" : found->second;
  }

  channel::Pace pace(const Chunk& whole) override {
    if (whole.length <= tuning::kSmallestDeviceChunk) {
      return {.window =
                  std::min(tuning::kLargestJointCopy / whole.length, tuning::kMostJointMessages)};
    }
    return {.chunkBytes = pool().affordable(whole.place, sender())};
  }

  bool gainsByGuessing() const override { return true; }
  void beforeGuess(const Chunk& whole) override { herald_.beforeExposing(whole); }
  void guessWasRight(const Chunk& /*chunk*/) override { resumeGuess(); }

  void abandon(const Chunk& chunk) override {
    StagedChannel::abandon(chunk);
    if (chunk.guessed) resumeGuess();
  }

  void pull(const Chunk& chunk, std::string_view locator, Done done) override {
    lastTarget_ = chunk.place.device;
    StagedChannel::pull(chunk, locator, std::move(done));
  }

  void report(PipeInfo& info) const override {
    reportStaging(info);
    if (imports_.size() > 0) info.counters["gpu_mappings"] += imports_.size();
    if (packedBytes_ > 0) info.counters["gpu_packed_bytes"] += packedBytes_;
  }

 private:
  struct Pause {
    loop::Deadline until;
    std::string reason;
  };

  struct Offer {
    const Chunk& chunk;
    Exposed exposed;
    Locator locator;
    Chunk packed;
    Lease staging;
  };
  using OfferPtr = std::shared_ptr<Offer>;

  void recallDescriptor(uint64_t number) override {
    host().note(wire::encode(Note{.kind = Note::Kind::kRecall, .descriptor = number}));
  }

  void pause(int device, Sharing sharing, std::string reason) {
    pauses_[{device, sharing}] = {loop::Clock::now() + tuning::kSharingPause, std::move(reason)};
  }

  bool mayTry(int device, Sharing sharing) const {
    if (sharing == Sharing::kDescriptor && !host().connection().sharesMemory()) return false;
    const auto found = pauses_.find({device, sharing});
    return found == pauses_.end() || loop::Clock::now() >= found->second.until;
  }

  void exposeLarge(const Chunk& chunk, Exposed exposed) override {
    const int device = chunk.place.device;
    const bool byHandle = mayTry(device, Sharing::kHandle);
    const bool byDescriptor = mayTry(device, Sharing::kDescriptor);
    if (!byHandle && !byDescriptor) {
      return exposed(describe<RouteError>(pauses_[{device, Sharing::kHandle}].reason), {});
    }
    if (!chunk.guessed) herald_.beforeExposing(chunk);
    Exports::Plan plan = exports_.plan(chunk, byHandle);
    Locator locator{runtime_.ipcVersion(), device, uuidOf(device), std::move(plan.named),
                    std::move(plan.runs)};
    const auto offer = std::make_shared<Offer>(
        Offer{chunk, std::move(exposed), std::move(locator), std::move(plan.packed)});
    if (offer->packed.length == 0) return packAfterFence(offer);
    // Memory that is shared by descriptor can be freed without waiting for the device.
    const Sharing sharing = byDescriptor ? Sharing::kDescriptor : Sharing::kHandle;
    if (offer->packed.length <= tuning::kLargestGuessedPack) return stage(offer, sharing);
    onceRequested(chunk, [this, offer, sharing] { stage(offer, sharing); });
  }

  // It also runs if the chunk is abandoned instead.
  void onceRequested(const Chunk& chunk, std::function<void()> step) {
    if (!chunk.guessed || chunk.abandoned) return step();
    pausedGuess_ = std::move(step);
  }

  void resumeGuess() {
    if (pausedGuess_) std::exchange(pausedGuess_, nullptr)();
  }

  // Empty if the runtime cannot tell.
  const std::string& uuidOf(int device) {
    std::string& uuid = uuids_[device];
    if (uuid.empty()) (void)runtime_.uuid(device, uuid);
    return uuid;
  }

  void onDeviceWorkStarted(const Chunk& chunk, bool usesKernel) override {
    herald_.onDeviceWorkStarted(chunk, usesKernel);
  }

  void announce(int device) {
    host().note(wire::encode(Note{.device = device, .text = uuidOf(device)}));
    host().hurry();
  }

  void stage(const OfferPtr& offer, Sharing sharing, bool again = false) {
    const auto kind = sharing == Sharing::kDescriptor ? Staging::Kind::kDeviceByDescriptor
                                                      : Staging::Kind::kDeviceByHandle;
    pool().acquire(offer->chunk, {kind, offer->chunk.place, offer->packed.length, sender(), again},
                   [this, offer, sharing](const Error& error, Lease staging) {
                     offer->staging = std::move(staging);
                     offer->locator.stagingBy = sharing;
                     if (!error) return packAfterFence(offer);
                     const int device = offer->locator.device;
                     if (sharing == Sharing::kHandle || offer->chunk.abandoned ||
                         !mayTry(device, Sharing::kHandle)) {
                       return finish(*offer, error);
                     }
                     pause(device, sharing, error.what());
                     stage(offer, Sharing::kHandle, /*again=*/true);
                   });
  }

  void packAfterFence(const OfferPtr& offer) {
    host().engine().service<Waiter>().afterFence(offer->chunk, [this, offer](const Error& error) {
      if (!error && !offer->staging) onDeviceWorkStarted(offer->chunk, /*usesKernel=*/false);
      if (error || !offer->staging) return finish(*offer, error);
      packedBytes_ += offer->packed.length;
      copier().gather(offer->packed, offer->staging->view, [this, offer](const Error& failure) {
        if (failure) return finish(*offer, failure);
        // A descriptor at a peer that never reads would keep the memory beyond this side's end.
        onceRequested(offer->chunk, [this, offer] {
          finish(*offer, offer->chunk.abandoned ? makeError<CancelledError>() : Error());
        });
      });
      if (offer->staging) onDeviceWorkStarted(offer->chunk, /*usesKernel=*/true);
    });
  }

  void finish(Offer& offer, Error error) {
    Locator& locator = offer.locator;
    if (Lease staging = std::move(offer.staging); staging && !error) {
      locator.staging = {staging->id, staging->handle};
      locator.stagingSize = staging->size;
      // The peer drops its mapping when it likes, so each chunk brings the descriptor.
      std::optional<uint64_t> passed;
      if (locator.stagingBy == Sharing::kDescriptor) {
        error = host().connection().sendFd(staging->descriptor.get(), locator.descriptor);
        passed = locator.descriptor;
      }
      if (!error) keep(offer.chunk, std::move(staging), passed);
    }
    offer.exposed(error, error ? "" : wire::encode(locator));
  }

  void pullLarge(const Chunk& chunk, std::string_view bytes, Done done) override {
    Locator locator;
    if (!wire::decode(bytes, locator) || locator.named.size() > tuning::kMappingsPerPipe) {
      return done(malformed("locator"));
    }
    auto sources = std::make_shared<std::vector<Imports::Mapped>>();
    if (Error error = mapSources(chunk.place, locator, *sources)) {
      sources.reset();
      return done(error);
    }
    std::vector<iovec> runs;
    done = holding(sources, std::move(done));
    const bool valid = resolve(locator, *sources, chunk.length, runs);
    sources.reset();
    if (!valid) return done(malformed("locator"));
    host().engine().service<Waiter>().afterFence(
        chunk, [this, &chunk, copies = pairUp(chunk.pieces, runs),
                done = std::move(done)](const Error& error) mutable {
          error ? done(error) : copier().copy(chunk.place, std::move(copies), std::move(done));
        });
  }

  static bool resolve(const Locator& locator, std::span<const Imports::Mapped> sources,
                      size_t length, std::vector<iovec>& runs) {
    runs.reserve(locator.runs.size());
    for (const Exports::Run& run : locator.runs) {
      if (run.source >= sources.size() || !sources[run.source]) return false;
      const auto& [base, size] = *sources[run.source];
      if (run.offset >= size || run.length == 0 ||
          run.length > std::min(size - run.offset, length)) {
        return false;
      }
      runs.push_back(pieceOf(base + run.offset, run.length));
      length -= run.length;
    }
    return length == 0;
  }

  Error mapSources(const Place& place, const Locator& locator,
                   std::vector<Imports::Mapped>& sources) {
    const bool hasDescriptor = locator.stagingSize > 0 && locator.stagingBy == Sharing::kDescriptor;
    os::Fd descriptor;
    if (hasDescriptor) {
      if (Error error = host().connection().takeFd(locator.descriptor, descriptor)) return error;
    }
    if (Error error = checkPair(locator, place.device)) return error;

    const auto reported = [&](Sharing sharing, const Error& error) {
      host().note(
          wire::encode(Note{Note::Kind::kCannotMap, locator.device, sharing, error.what()}));
      return error;
    };
    sources.resize(1 + locator.named.size());
    if (hasDescriptor) {
      const Error error = imports_.byDescriptor(place, locator.staging.id, descriptor,
                                                locator.stagingSize, sources[0]);
      if (error) return reported(Sharing::kDescriptor, error);
    }
    const size_t first = hasDescriptor || locator.stagingSize == 0 ? 1 : 0;
    for (size_t source = first; source < sources.size(); source++) {
      const auto& [id, handle] = source == 0 ? locator.staging : locator.named[source - 1];
      const Error error = imports_.byHandle(place, id, handle, sources[source]);
      if (error) return reported(Sharing::kHandle, error);
    }
    return {};
  }

  Error checkPair(const Locator& locator, int target) {
    constexpr int kMostDevices = 1024;
    if (locator.device < 0 || locator.device >= kMostDevices) return malformed("locator");
    const auto [entry, isNew] = pairs_.try_emplace({locator.device, target});
    if (isNew) entry->second = examine(locator, target);
    return entry->second.empty() ? Error() : describe<RouteError>(entry->second);
  }

  // Returns why the pair cannot work. A GPU that this process does not see may still be reachable:
  // mapping its memory will tell.
  std::string examine(const Locator& locator, int target) {
    if (const std::string version = runtime_.ipcVersion(); version != locator.version) {
      return concat("the peer's GPU runtime is ", printable(locator.version), ", and this one is ",
                    version);
    }
    for (int device = 0; device < runtime_.deviceCount(); device++) {
      if (locator.uuid.empty() || uuidOf(device) != locator.uuid) continue;
      if (device == target || runtime_.canReach(target, device)) break;
      return concat("GPU ", target, " has no peer access to GPU ", device);
    }
    return {};
  }

  Runtime& runtime_;
  std::optional<Identity> peer_;
  std::map<int, std::string> uuids_;

  // As a sender.
  Exports exports_;
  std::map<std::pair<int, Sharing>, Pause> pauses_;
  size_t packedBytes_ = 0;
  Herald herald_{[this](int device) { announce(device); }};
  std::function<void()> pausedGuess_;

  // As a receiver. For each pair of the peer's device and ours: why it cannot work, or nothing.
  Imports imports_;
  std::map<std::pair<int, int>, std::string> pairs_;
  std::optional<int> lastTarget_;
};

}  // namespace

std::shared_ptr<channel::Context> createIpcChannel(Runtime& runtime) {
  return std::make_shared<RuntimeContext<IpcChannel>>(runtime, "_ipc");
}

}  // namespace tensorpipe::gpu
