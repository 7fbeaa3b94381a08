#include <tensorpipe/channel/gpu/staged_channel.h>

#include <bit>

#include <tensorpipe/channel/copy_plan.h>
#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/copy_pool.h>
#include <tensorpipe/loop/engine.h>
#include <tensorpipe/os/streaming_copy.h>

namespace tensorpipe::gpu {

StagedChannel::~StagedChannel() {
  if (pool_ != nullptr) pool_->forget(sender());
}

bool StagedChannel::fitsInLocator(size_t bytes) {
  return bytes <= tuning::kLocatorLoadBytes;
}

Copier& StagedChannel::copier() const {
  return host_.engine().service<Copier>();
}

StagingPool& StagedChannel::pool() {
  if (pool_ == nullptr) pool_ = &host_.engine().service<StagingPool>();
  return *pool_;
}

void StagedChannel::reportStaging(PipeInfo& info) const {
  if (pool_ == nullptr) return;
  info.counters["gpu_staging_bytes"] += pool_->bytesOf(sender()) + pool_->bytesOf(receiver());
}

void StagedChannel::expose(const Chunk& chunk, Exposed exposed) {
  if (!fitsInLocator(chunk.length)) return exposeLarge(chunk, std::move(exposed));
  if (chunk.place.accelerator == nullptr) {
    std::string bytes(chunk.length, '\0');
    Cursor(chunk.pieces).drain(bytes.data(), bytes.size());
    return exposed({}, std::move(bytes));
  }
  stageOnHost(chunk, Staging::Kind::kPinned, kBriefUser,
              [&chunk, exposed = std::move(exposed)](const Error& error, Lease staging) {
                std::string bytes = error ? "" : std::string(staging->host, chunk.length);
                staging.reset();
                exposed(error, std::move(bytes));
              });
}

void StagedChannel::withdraw(const Chunk& chunk, std::function<void()> done) {
  fitsInLocator(chunk.length) ? done() : withdrawLarge(chunk, std::move(done));
}

void StagedChannel::withdrawLarge(const Chunk& chunk, std::function<void()> done) {
  if (const auto kept = kept_.extract(&chunk); kept && chunk.abandoned) {
    if (const auto& number = kept.mapped().passedDescriptor) recallDescriptor(*number);
  }
  done();
}

void StagedChannel::dropDescriptor(uint64_t number) {
  os::Fd unused;
  // An error means that a pull has taken it.
  (void)host_.connection().takeFd(number, unused);
}

void StagedChannel::pull(const Chunk& chunk, std::string_view locator, Done done) {
  if (!fitsInLocator(chunk.length)) return pullLarge(chunk, locator, std::move(done));
  if (locator.size() != chunk.length) {
    return done(describe<ProtocolError>("the peer sent ", locator.size(), " bytes for a chunk of ",
                                        chunk.length));
  }
  if (chunk.place.accelerator == nullptr) {
    Cursor(chunk.pieces).fill(locator.data(), locator.size());
    return done({});
  }
  auto bytes = std::make_shared<std::string>(locator);
  // For abandon().
  pool();
  chunk.place.accelerator->upload(host_.engine(), bytes->data(), chunk,
                                  holding(bytes, std::move(done)));
}

void StagedChannel::abandon(const Chunk& /*chunk*/) {
  if (pool_ != nullptr) pool_->reconsider();
}

void StagedChannel::stageOnHost(const Chunk& chunk, Staging::Kind kind, const void* user,
                                StagingPool::Granted staged) {
  pool().acquireWithFence(
      chunk, {kind, chunk.place, chunk.length, user},
      [this, &chunk, staged = std::move(staged)](const Error& error, Lease lease) {
        if (error) return staged(error, nullptr);
        const Staging& staging = *lease;
        Done copied = [staged, lease = std::move(lease)](const Error& failure) mutable {
          if (failure) lease.reset();
          staged(failure, std::move(lease));
        };
        if (chunk.place.accelerator != nullptr) {
          copier().gather(chunk, staging.view, std::move(copied));
          return onDeviceWorkStarted(chunk, chunk.pieces.size() > tuning::kMostSingleCopies);
        }
        copyOnHost(chunk, staging.host, /*intoRun=*/true, std::move(copied));
      });
}

void StagedChannel::fillAfterFence(const Chunk& chunk, char* run, Done done) {
  host_.engine().service<Waiter>().afterFence(
      chunk, [this, &chunk, run, done = std::move(done)](const Error& error) mutable {
        if (error) return done(error);
        if (chunk.place.accelerator != nullptr)
          return copier().scatter(chunk, run, std::move(done));
        copyOnHost(chunk, run, /*intoRun=*/false, std::move(done));
      });
}

channel::Pace StagedChannel::hostPace(const Chunk& whole, size_t largestChunk) {
  const size_t share = std::bit_ceil(whole.length / tuning::kHostChunksInFlight);
  return {std::clamp(share, tuning::kMiB, largestChunk), tuning::kHostChunksInFlight};
}

void StagedChannel::copyOnHost(const Chunk& chunk, char* run, bool intoRun, Done done) {
  std::vector<uintptr_t> addresses;
  addresses.reserve(chunk.pieces.size());
  for (const iovec& piece : chunk.pieces) {
    addresses.push_back(reinterpret_cast<uintptr_t>(run));
    run += piece.iov_len;
  }
  const auto plan = std::make_shared<channel::CopyPlan>(chunk.pieces, addresses);
  // A full chunk is part of a load that outgrows the cache.
  const bool streaming = chunk.length >= tuning::kSharedChunkBytes;
  const auto copySlice = [plan, intoRun, streaming](size_t slice) {
    Pieces targets = plan->targets(slice);
    Pieces sources = plan->sources(slice);
    if (intoRun) std::swap(targets, sources);
    for (size_t index = 0; index < targets.size(); index++) {
      char* target = static_cast<char*>(targets[index].iov_base);
      const char* source = static_cast<const char*>(sources[index].iov_base);
      if (streaming) {
        os::copyStreaming(target, source, targets[index].iov_len);
      } else {
        std::memcpy(target, source, targets[index].iov_len);
      }
    }
    return Error();
  };
  host_.engine().service<loop::CopyPool>().run(plan->slices(), copySlice, std::move(done));
}

}  // namespace tensorpipe::gpu
