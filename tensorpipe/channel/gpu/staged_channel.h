#pragma once

#include <optional>
#include <unordered_map>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/gpu/copier.h>
#include <tensorpipe/gpu/staging.h>

namespace tensorpipe::gpu {

// What the GPU channels between processes share. A small chunk travels in its locator; a subclass
// moves the others, mostly through staging buffers.
class StagedChannel : public channel::Channel {
 public:
  explicit StagedChannel(channel::Host& host) : host_(host) {}
  ~StagedChannel() override;

  void expose(const Chunk& chunk, Exposed exposed) final;
  void withdraw(const Chunk& chunk, std::function<void()> done) final;
  void pull(const Chunk& chunk, std::string_view locator, Done done) override;
  void abandon(const Chunk& chunk) override;
  bool needsConfirmation(size_t bytes) const override { return !fitsInLocator(bytes); }

 protected:
  static bool fitsInLocator(size_t bytes);

  virtual void exposeLarge(const Chunk& chunk, Exposed exposed) = 0;
  virtual void withdrawLarge(const Chunk& chunk, std::function<void()> done);
  virtual void pullLarge(const Chunk& chunk, std::string_view locator, Done done) = 0;
  // The chunk's device has been given all the work that exposing it takes.
  virtual void onDeviceWorkStarted(const Chunk& /*chunk*/, bool /*usesKernel*/) {}

  // Copies a chunk into a staging buffer in host memory, after its fence.
  void stageOnHost(const Chunk& chunk, Staging::Kind kind, const void* user,
                   StagingPool::Granted staged);
  // Fills a chunk from host memory that its place can address.
  void fillAfterFence(const Chunk& chunk, char* run, Done done);
  // For a load that passes through the host. A short one is cut finer, so that its steps overlap.
  static channel::Pace hostPace(const Chunk& whole, size_t largestChunk);

  // Keeps a buffer until the chunk is withdrawn.
  void keep(const Chunk& chunk, Lease lease, std::optional<uint64_t> passedDescriptor = {}) {
    kept_[&chunk] = {std::move(lease), passedDescriptor};
  }
  // Has the peer call dropDescriptor: it may never pull the chunk that this one was passed for.
  virtual void recallDescriptor(uint64_t /*number*/) {}
  void dropDescriptor(uint64_t number);

  channel::Host& host() const { return host_; }
  Copier& copier() const;
  StagingPool& pool();
  // The pool's names for this channel's two directions.
  const void* sender() const { return &kept_; }
  const void* receiver() const { return &pool_; }
  void reportStaging(PipeInfo& info) const;

 private:
  struct Kept {
    Lease lease;
    std::optional<uint64_t> passedDescriptor;
  };

  void copyOnHost(const Chunk& chunk, char* run, bool intoRun, Done done);

  channel::Host& host_;
  StagingPool* pool_ = nullptr;
  std::unordered_map<const Chunk*, Kept> kept_;
};

}  // namespace tensorpipe::gpu
