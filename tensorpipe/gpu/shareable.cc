#include <tensorpipe/gpu/shareable.h>

#include <thread>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/copier.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/loop/errands.h>
#include <tensorpipe/share/medium.h>

namespace tensorpipe::gpu {
namespace {

class GpuRegion final : public share::Region {
 public:
  GpuRegion(Runtime& runtime, int device, Range range)
      : runtime_(runtime), device_(device), range_(range) {}

  ~GpuRegion() override {
    // A forked child cannot use the driver.
    if (generation_ != os::forkGeneration()) return;
    runtime_.synchronizeDevice(device_);
    runtime_.unmapShareable(device_, range_);
  }

  char* data() const override { return range_.base; }
  size_t size() const override { return range_.size; }

 private:
  const unsigned generation_ = os::forkGeneration();
  Runtime& runtime_;
  const int device_;
  const Range range_;
};

class GpuMedium final : public share::Medium {
 public:
  GpuMedium(Runtime& (*runtime)(), Buffer (*wrap)(void*)) : runtime_(runtime), wrap_(wrap) {}

  Error create(int device, size_t size, os::Fd& handle,
               std::shared_ptr<share::Region>& region) override {
    Range range;
    if (Error error = runtime_().createShareable(device, size, range, handle)) return error;
    region = std::make_shared<GpuRegion>(runtime_(), device, range);
    return {};
  }

  Error open(int device, const os::Fd& handle, size_t size,
             std::shared_ptr<share::Region>& region) override {
    Range range;
    if (Error error = runtime_().importShareable(device, handle, size, range)) return error;
    region = std::make_shared<GpuRegion>(runtime_(), device, range);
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

Error copyAndWait(const Place& place, std::span<const Copy> copies) {
  std::shared_ptr<Queue> queue;
  if (Error error = runtimeOf(place).borrowQueue(place.device, queue)) return error;
  // Even after a refusal, the copies before it are running.
  Error refused = queue->copyEach(copies);
  for (bool idle = false; !idle; std::this_thread::yield()) {
    if (Error error = queue->query(idle)) return error;
  }
  return refused;
}

}  // namespace

bool offerShareableMemory(const char* deviceType, Runtime& (*runtime)(), Buffer (*wrap)(void*)) {
  share::addMedium(deviceType, std::make_unique<GpuMedium>(runtime, wrap));
  return true;
}

void copyLent(loop::Engine& engine, const Place& source, const std::vector<iovec>& pieces,
              const Chunk& target, Done done) {
  const bool bothOnGpus = source.accelerator != nullptr && target.place.accelerator != nullptr;
  if (bothOnGpus && source.accelerator != target.place.accelerator) {
    return done(describe<RouteError>("a lent tensor cannot be copied to another vendor's GPU"));
  }
  auto start = [&engine, source, place = target.place, copies = pairUp(target.pieces, pieces),
                done = std::move(done)](const Error& error) mutable {
    if (error) return done(error);
    if (source == place) return engine.service<Copier>().copy(place, std::move(copies), done);
    // A copy to or from pageable memory holds up the thread that starts it.
    const auto result = std::make_shared<Error>();
    const Place gpu = place.accelerator != nullptr ? place : source;
    const Error refused = engine.service<loop::Errands>().run(
        [result, gpu, copies = std::move(copies)] { *result = copyAndWait(gpu, copies); },
        [result, done] { done(*result); });
    if (refused) done(refused);
  };
  engine.service<Waiter>().afterFence(target, std::move(start));
}

}  // namespace tensorpipe::gpu
