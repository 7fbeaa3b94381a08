#include <tensorpipe/gpu/shareable.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/copier.h>
#include <tensorpipe/gpu/staging.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/share/medium.h>

namespace tensorpipe::gpu {
namespace {

class GpuRegion final : public share::Region {
 public:
  GpuRegion(Runtime& runtime, int device, Range range, bool own)
      : runtime_(runtime), device_(device), range_(range), own_(own) {}

  ~GpuRegion() override {
    // A forked child cannot use the driver.
    if (generation_ != os::forkGeneration()) return;
    // Work on a peer's memory was waited for when its last view went.
    if (own_) runtime_.synchronizeDevice(device_);
    runtime_.unmapShareable(device_, range_);
  }

  char* data() const override { return range_.base; }
  size_t size() const override { return range_.size; }

 private:
  const unsigned generation_ = os::forkGeneration();
  Runtime& runtime_;
  const int device_;
  const Range range_;
  const bool own_;
};

class GpuMedium final : public share::Medium {
 public:
  GpuMedium(Runtime& (*runtime)(), Buffer (*wrap)(void*)) : runtime_(runtime), wrap_(wrap) {}

  Error create(int device, size_t size, os::Fd& handle,
               std::shared_ptr<share::Region>& region) override {
    Range range;
    if (Error error = runtime_().createShareable(device, size, range, handle)) return error;
    region = std::make_shared<GpuRegion>(runtime_(), device, range, /*own=*/true);
    return {};
  }

  Error open(int device, const os::Fd& handle, size_t size,
             std::shared_ptr<share::Region>& region) override {
    Range range;
    if (Error error = runtime_().importShareable(device, handle, size, range)) return error;
    region = std::make_shared<GpuRegion>(runtime_(), device, range, /*own=*/false);
    return {};
  }

  Error identify(int device, std::string& identity) override {
    Runtime& runtime = runtime_();
    if (device >= 0 && device < runtime.deviceCount()) return runtime.uuid(device, identity);
    const std::string problem = runtime.problem();
    return describe<LogicError>(
        "there is no ", runtime.deviceType(), ":", device, ": ",
        problem.empty() ? concat("this process sees ", runtime.deviceCount(), " GPUs") : problem);
  }

  Error find(const std::string& identity, int& device) override {
    for (device = 0; device < runtime_().deviceCount(); device++) {
      std::string candidate;
      if (!identify(device, candidate) && candidate == identity) return {};
    }
    return describe<RouteError>("this process does not see the peer's GPU");
  }

  Error finish(int device, void* stream) override {
    return runtime_().synchronizeStream(device, stream);
  }

  Error settle(int device) override { return runtime_().synchronizeDevice(device); }
  Accelerator* accelerator() override { return &runtime_(); }
  Buffer wrap(void* data) override { return wrap_(data); }

 private:
  Runtime& (*const runtime_)();
  Buffer (*const wrap_)(void*);
};

// A copy between the host and a GPU, slice by slice through pinned memory. Two slices are under
// way, so that the host's part of one overlaps the GPU's part of the other. Each holds this object.
class StagedCopy : public std::enable_shared_from_this<StagedCopy> {
 public:
  StagedCopy(loop::Engine& engine, const Chunk& source, const Chunk& target, Done done)
      : engine_(engine),
        source_(source),
        target_(target),
        upwards_(target.place.accelerator != nullptr),
        onGpu_(upwards_ ? target_ : source_),
        gpuLeft_(onGpu_.pieces),
        hostLeft_(upwards_ ? source_.pieces : target_.pieces),
        done_(std::move(done)) {}

  void start() {
    for (int lane = 0; lane < kLanes; lane++) next({});
  }

 private:
  static constexpr int kLanes = 2;

  void next(const Error& previous) {
    if (!error_) error_ = target_.abandoned ? makeError<CancelledError>() : previous;
    if (error_ || gpuLeft_.atEnd()) {
      if (++lanesEnded_ == kLanes) done_(error_);
      return;
    }
    const Chunk slice = cutChunk(onGpu_, gpuLeft_, tuning::kWireChunkBytes, 0);
    const Cursor host = hostLeft_;
    hostLeft_.skip(slice.length);
    engine_.service<StagingPool>().acquire(
        target_, {Staging::Kind::kPinned, slice.place, slice.length, kBriefUser},
        [self = shared_from_this(), slice, host](const Error& error, Lease staging) {
          error ? self->next(error) : self->move(slice, host, std::move(staging));
        });
  }

  void move(const Chunk& slice, Cursor host, Lease staging) {
    char* const view = staging->view;
    if (upwards_) host.drain(staging->host, slice.length);
    Done finish = [self = shared_from_this(), host, length = slice.length,
                   staging = std::move(staging)](const Error& error) mutable {
      if (!error && !self->upwards_) host.fill(staging->host, length);
      staging.reset();
      self->next(error);
    };
    Copier& copier = engine_.service<Copier>();
    upwards_ ? copier.scatter(slice, view, std::move(finish))
             : copier.gather(slice, view, std::move(finish));
  }

  loop::Engine& engine_;
  const Chunk source_;
  const Chunk& target_;
  const bool upwards_;
  const Chunk& onGpu_;
  Cursor gpuLeft_;
  Cursor hostLeft_;
  const Done done_;
  Error error_;
  int lanesEnded_ = 0;
};

}  // namespace

bool offerShareableMemory(const char* deviceType, Runtime& (*runtime)(), Buffer (*wrap)(void*)) {
  share::addMedium(deviceType, std::make_unique<GpuMedium>(runtime, wrap));
  return true;
}

void copyLent(loop::Engine& engine, Chunk source, const Chunk& target, Done done) {
  auto start = [&engine, source = std::move(source), &target,
                done = std::move(done)](const Error& error) {
    if (error) return done(error);
    if (source.place.accelerator == nullptr || target.place.accelerator == nullptr) {
      return std::make_shared<StagedCopy>(engine, source, target, done)->start();
    }
    if (source.place.accelerator != target.place.accelerator) {
      return done(describe<RouteError>("a lent tensor cannot be copied to another vendor's GPU"));
    }
    Copier& copier = engine.service<Copier>();
    std::vector<Copy> copies = pairUp(target.pieces, source.pieces);
    source.place == target.place ? copier.copy(target.place, std::move(copies), done)
                                 : copier.copyAcross(target.place, std::move(copies), done);
  };
  engine.service<Waiter>().afterFence(target, std::move(start));
}

}  // namespace tensorpipe::gpu
