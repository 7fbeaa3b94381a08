#include <list>
#include <map>

#include <tensorpipe/channel/gpu/host_channels.h>
#include <tensorpipe/channel/gpu/staged_channel.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::gpu {
namespace {

// The first byte of a note.
enum NoteKind : char {
  // The rest is the CPU channel's.
  kInner = 'i',
  // The receiver expects the chunk whose id follows.
  kReady = 'r',
};

std::string readyNote(uint64_t id) {
  std::string note(1, kReady);
  wire::appendEncoded(id, note);
  return note;
}

// Runs steps in the order in which they were announced, whatever order they become ready in.
class InOrder {
 public:
  using Step = std::function<void()>;

  Step& announce() { return steps_.emplace_back(); }

  void ready(Step& announced, Step step) {
    announced = std::move(step);
    std::vector<Step> due;
    for (; !steps_.empty() && steps_.front(); steps_.pop_front()) {
      due.push_back(std::move(steps_.front()));
    }
    for (Step& next : due) std::exchange(next, nullptr)();
  }

 private:
  std::list<Step> steps_;
};

// The pipe as the CPU channel sees it.
class InnerHost final : public channel::Host {
 public:
  explicit InnerHost(Host& outer) : outer_(outer) {}

  void note(std::string_view bytes) override { outer_.note(std::string(1, kInner).append(bytes)); }

  loop::Engine& engine() override { return outer_.engine(); }
  transport::Connection& connection() override { return outer_.connection(); }
  channel::Endpoint endpoint() const override { return outer_.endpoint(); }
  void sendBytes(const Chunk& chunk) override { outer_.sendBytes(chunk); }
  void stopSending(const Chunk& chunk) override { outer_.stopSending(chunk); }
  void stopExpecting(const Chunk& chunk) override { outer_.stopExpecting(chunk); }

  void expectBytes(const Chunk& chunk, Done done) override {
    outer_.expectBytes(chunk, std::move(done));
  }

  Error issueTicket(Joined joined, std::string& ticket, Pending& pending) override {
    return outer_.issueTicket(std::move(joined), ticket, pending);
  }

  Pending join(transport::Context* transport, const std::string& address, const std::string& ticket,
               Joined joined) override {
    return outer_.join(transport, address, ticket, std::move(joined));
  }

 private:
  Host& outer_;
};

// The CPU channel sees each chunk as one piece where it is staged, and as it is where not. So that
// the two ends agree on the pieces, host memory is staged too unless the channel is a byte stream.
class RelayChannel final : public StagedChannel {
 public:
  RelayChannel(channel::Host& host, std::string deviceType, channel::Context& cpu)
      : StagedChannel(host),
        deviceType_(std::move(deviceType)),
        innerHost_(host),
        inner_(cpu.open(innerHost_)) {}

  bool needsConfirmation(size_t bytes) const override {
    return !fitsInLocator(bytes) && inner_->needsConfirmation(bytes);
  }

  std::string refusal(const channel::Load& load) override {
    if (std::string reason = unlessFromOrTo(deviceType_, load); !reason.empty()) return reason;
    static const Device kHost = CpuBuffer().getDevice();
    return inner_->refusal({kHost, {}, load.bytes, 1 + load.bytes / tuning::kWireChunkBytes});
  }

  channel::Pace pace(const Chunk& whole) override {
    return hostPace(whole, tuning::kWireChunkBytes);
  }

  Error onNote(std::string_view bytes) override {
    if (bytes.starts_with(kInner)) return inner_->onNote(bytes.substr(1));
    uint64_t id = 0;
    if (!bytes.starts_with(kReady) || !wire::decode(bytes.substr(1), id)) {
      return describe<ProtocolError>("the peer's GPU channel sent a malformed note");
    }
    // It may have been withdrawn since.
    const auto found = outgoing_.find(id);
    if (found == outgoing_.end() || !found->second.awaitsReady) return {};
    found->second.awaitsReady = false;
    found->second.withInner = true;
    inner_->expose(found->second.chunk, [](const Error&, const std::string&) {});
    return {};
  }

  void abandon(const Chunk& chunk) override {
    StagedChannel::abandon(chunk);
    for (auto* parts : {&outgoing_, &incoming_}) {
      const auto found = parts->find(chunk.id);
      if (found == parts->end() || found->second.outer != &chunk) continue;
      found->second.chunk.abandoned = true;
      if (found->second.withInner) inner_->abandon(found->second.chunk);
      return;
    }
  }

  void report(PipeInfo& info) const override { reportStaging(info); }

 private:
  // A chunk in host memory that stands for one of the pipe's.
  struct Part {
    const Chunk* outer;
    Chunk chunk;
    Lease staging;
    bool awaitsReady = false;
    bool withInner = false;
  };
  using Parts = std::map<uint64_t, Part>;

  bool needsStaging(const Chunk& chunk) const {
    return chunk.place.accelerator != nullptr ||
           (chunk.pieces.size() > 1 && inner_->needsLocator());
  }

  static Part& add(Parts& parts, const Chunk& outer, Lease staging) {
    Chunk chunk{.id = outer.id, .length = outer.length};
    chunk.pieces = staging ? std::vector{pieceOf(staging->host, outer.length)} : outer.pieces;
    return parts[outer.id] = {&outer, std::move(chunk), std::move(staging)};
  }

  // What to do once a chunk has its staging buffer, if it needs one: call `step` in its turn.
  static StagingPool::Granted inTurn(InOrder& order, StagingPool::Granted step) {
    return [&order, &turn = order.announce(), step = std::move(step)](const Error& error,
                                                                      Lease staging) {
      order.ready(turn, [step, error, staging = std::move(staging)]() mutable {
        step(error, std::move(staging));
      });
    };
  }

  void exposeLarge(const Chunk& chunk, Exposed exposed) override {
    auto staged = inTurn(
        offers_, [this, &chunk, exposed = std::move(exposed)](const Error& error, Lease staging) {
          error ? exposed(error, {}) : offer(chunk, std::move(staging), exposed);
        });
    if (!needsStaging(chunk)) return staged({}, nullptr);
    stageOnHost(chunk, Staging::Kind::kPinned, sender(), std::move(staged));
  }

  void offer(const Chunk& chunk, Lease staging, const Exposed& exposed) {
    Part& part = add(outgoing_, chunk, std::move(staging));
    if (chunk.abandoned || !inner_->needsLocator()) {
      // A byte stream starts when the receiver has somewhere to put it.
      part.awaitsReady = true;
      return exposed({}, {});
    }
    part.withInner = true;
    inner_->expose(part.chunk, [this, &chunk, exposed](const Error& error, std::string locator) {
      if (error) outgoing_.erase(chunk.id);
      exposed(error, std::move(locator));
    });
  }

  void withdrawLarge(const Chunk& chunk, std::function<void()> done) override {
    Part& part = outgoing_.at(chunk.id);
    part.chunk.abandoned = chunk.abandoned;
    part.awaitsReady = false;
    const auto finish = [this, &chunk, done = std::move(done)] {
      outgoing_.erase(chunk.id);
      done();
    };
    std::exchange(part.withInner, false) ? inner_->withdraw(part.chunk, finish) : finish();
  }

  void pullLarge(const Chunk& chunk, std::string_view locator, Done done) override {
    auto granted = inTurn(pulls_, [this, &chunk, locator = std::string(locator),
                                   done = std::move(done)](const Error& error, Lease staging) {
      if (!error && !chunk.abandoned) return receive(chunk, std::move(staging), locator, done);
      staging.reset();
      done(error ? error : makeError<CancelledError>());
    });
    if (!needsStaging(chunk)) return granted({}, nullptr);
    pool().acquire(chunk, {Staging::Kind::kPinned, chunk.place, chunk.length, receiver()},
                   std::move(granted));
  }

  void receive(const Chunk& chunk, Lease staging, std::string_view locator, const Done& done) {
    Part& part = add(incoming_, chunk, std::move(staging));
    part.withInner = true;
    if (!inner_->needsLocator()) host().note(readyNote(chunk.id));
    inner_->pull(part.chunk, locator, [this, &chunk, done](const Error& error) {
      Lease arrived = std::move(incoming_.extract(chunk.id).mapped().staging);
      if (!error && arrived) return unstage(chunk, std::move(arrived), done);
      arrived.reset();
      done(error);
    });
  }

  void unstage(const Chunk& chunk, Lease staging, const Done& done) {
    char* run = chunk.place.accelerator != nullptr ? staging->view : staging->host;
    fillAfterFence(chunk, run, holding(std::move(staging), done));
  }

  const std::string deviceType_;
  InnerHost innerHost_;
  const std::unique_ptr<Channel> inner_;
  // A CPU channel may need to pull chunks in the order in which they were exposed.
  InOrder offers_;
  InOrder pulls_;
  Parts outgoing_;
  Parts incoming_;
};

}  // namespace

std::unique_ptr<channel::Channel> openRelayChannel(channel::Host& host, std::string deviceType,
                                                   channel::Context& cpu) {
  return std::make_unique<RelayChannel>(host, std::move(deviceType), cpu);
}

}  // namespace tensorpipe::gpu
