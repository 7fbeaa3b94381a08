// From GPU to GPU within one process: the receiver copies straight from the sender's memory.
#include <tensorpipe/channel/gpu/factory.h>
#include <tensorpipe/channel/gpu/runtime_context.h>
#include <tensorpipe/channel/xth/shelf.h>
#include <tensorpipe/gpu/copier.h>
#include <tensorpipe/gpu/staging.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::gpu {
namespace {

using channel::xth::Exposure;
using channel::xth::Shelf;

// Whether between two devices it pays to pack the pieces, rather than copy each.
bool isScattered(const Chunk& chunk) {
  return chunk.pieces.size() > tuning::kMostSingleCopies &&
         chunk.length / chunk.pieces.size() < tuning::kSmallestMappedShare;
}

class XthChannel final : public channel::Channel {
 public:
  XthChannel(channel::Host& host, Runtime& runtime)
      : engine_(host.engine()), runtime_(runtime), problem_(Shelf::create(ours_)) {
    if (ours_) host.note(ours_->name());
  }

  ~XthChannel() override {
    if (pool_ == nullptr) return;
    pool_->forget(&ours_);
    pool_->forget(&theirs_);
  }

  Error onNote(std::string_view name) override {
    theirs_ = Shelf::named(std::string(name));
    return {};
  }

  std::string refusal(const channel::Load& load) override {
    return theirs_ ? unlessGpuToGpu(load, runtime_) : "the peer is another process";
  }

  channel::Pace pace(const Chunk& whole) override {
    if (runtime_.deviceCount() == 1 || !isScattered(whole)) return {};
    return {.chunkBytes = tuning::kDeviceStagingBytes / 4, .window = 2};
  }

  void expose(const Chunk& chunk, Exposed exposed) override {
    if (problem_) return exposed(Error(problem_), {});
    engine_.service<Waiter>().afterFence(
        chunk, [this, &chunk, exposed = std::move(exposed)](const Error& error) {
          if (!error) ours_->expose(chunk);
          exposed(error, {});
        });
  }

  // A receiver holds the exposure for as long as its copy runs, and that cannot be stopped.
  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    std::shared_ptr<Exposure> exposure = ours_->find(chunk.id);
    ours_->revoke(chunk.id);
    auto unused = [exposure = std::move(exposure)](bool& finished) mutable {
      finished = exposure.use_count() <= 1;
      if (finished) exposure.reset();
      return Error();
    };
    bool finished = false;
    unused(finished);
    if (finished) return done();
    engine_.service<Waiter>().until(std::move(unused),
                                    [done = std::move(done)](const Error&) { done(); });
  }

  void pull(const Chunk& chunk, std::string_view /*locator*/, Done done) override {
    engine_.service<Waiter>().afterFence(
        chunk, [this, &chunk, done = std::move(done)](const Error& error) {
          error ? done(error) : copy(chunk, done);
        });
  }

  void abandon(const Chunk& /*chunk*/) override {
    if (pool_ != nullptr) pool_->reconsider();
  }

 private:
  struct Relay {
    const Chunk& target;
    Chunk source;
    Done done;
    Lease near;
    Lease far;

    void finish(const Error& error) {
      near.reset();
      far.reset();
      std::exchange(done, nullptr)(error);
    }
  };

  void copy(const Chunk& chunk, Done done) {
    std::shared_ptr<Exposure> exposure = theirs_ ? theirs_->find(chunk.id) : nullptr;
    if (!exposure) return done(describe<RouteError>("the sender took its memory back"));
    const Pieces sources = exposure->pieces();
    done = holding(std::move(exposure), std::move(done));
    if (totalLength(sources) != chunk.length) {
      return done(describe<ProtocolError>("the sender exposed other buffers than were asked for"));
    }
    Memory memory;
    if (Error error = runtime_.inspect(sources[0].iov_base, memory)) return done(error);

    Copier& copier = engine_.service<Copier>();
    if (memory.device == chunk.place.device) {
      return copier.copy(chunk.place, pairUp(chunk.pieces, sources), std::move(done));
    }
    runtime_.enablePeerAccess(chunk.place.device, memory.device);
    if (!isScattered(chunk)) {
      return copier.copyAcross(chunk.place, pairUp(chunk.pieces, sources), std::move(done));
    }
    Chunk source{.pieces = {sources.begin(), sources.end()},
                 .length = chunk.length,
                 .place = {&runtime_, memory.device}};
    relay(std::make_shared<Relay>(Relay{chunk, std::move(source), std::move(done)}));
  }

  // A kernel cannot read every kind of memory of another device, even with peer access. So the
  // pieces are packed there, moved in one copy, and unpacked here.
  void relay(const std::shared_ptr<Relay>& relay) {
    const auto step = [relay](std::function<void()> next) {
      return [relay, next = std::move(next)](const Error& error) {
        error ? relay->finish(error) : next();
      };
    };
    const auto acquire = [this, relay](const Place& place, const void* user, Lease& lease,
                                       const Done& next) {
      pool_->acquire(relay->target,
                     {Staging::Kind::kDeviceByHandle, place, relay->target.length, user},
                     [&lease, next](const Error& error, Lease granted) {
                       lease = std::move(granted);
                       next(error);
                     });
    };
    Copier* copier = &engine_.service<Copier>();
    pool_ = &engine_.service<StagingPool>();

    const Done unpack = step([copier, relay] {
      copier->scatter(relay->target, relay->near->view,
                      [relay](const Error& error) { relay->finish(error); });
    });
    const Done cross = step([copier, relay, unpack] {
      const Copy whole{relay->near->view, relay->far->view, relay->target.length};
      copier->copyAcross(relay->target.place, {whole}, unpack);
    });
    const Done pack =
        step([copier, relay, cross] { copier->gather(relay->source, relay->far->view, cross); });
    const Done acquireNear = step(
        [this, acquire, relay, pack] { acquire(relay->target.place, &ours_, relay->near, pack); });
    acquire(relay->source.place, &theirs_, relay->far, acquireNear);
  }

  loop::Engine& engine_;
  Runtime& runtime_;
  std::shared_ptr<Shelf> ours_;
  std::shared_ptr<Shelf> theirs_;
  Error problem_;
  StagingPool* pool_ = nullptr;
};

}  // namespace

std::shared_ptr<channel::Context> createXthChannel(Runtime& runtime) {
  return std::make_shared<RuntimeContext<XthChannel>>(runtime, "_xth");
}

}  // namespace tensorpipe::gpu
