#include <tensorpipe/channel/gpu/host_channels.h>
#include <tensorpipe/channel/gpu/staged_channel.h>
#include <tensorpipe/gpu/imports.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::gpu {
namespace {

struct BufferLocator {
  uint64_t id = 0;
  size_t size = 0;
  uint64_t descriptor = 0;
  NOP_STRUCTURE(BufferLocator, id, size, descriptor);
};

class PinnedChannel final : public StagedChannel {
 public:
  PinnedChannel(channel::Host& host, std::string deviceType)
      : StagedChannel(host),
        deviceType_(std::move(deviceType)),
        imports_(host.engine(), 4 * tuning::kHostChunksInFlight, std::nullopt) {}

  std::string refusal(const channel::Load& load) override {
    if (std::string reason = unlessFromOrTo(deviceType_, load); !reason.empty()) return reason;
    return host().connection().sharesMemory() ? "" : "it needs the shm transport";
  }

  channel::Pace pace(const Chunk& whole) override {
    return hostPace(whole, tuning::kSharedChunkBytes);
  }

  void report(PipeInfo& info) const override { reportStaging(info); }

  Error onNote(std::string_view bytes) override {
    uint64_t number = 0;
    if (!wire::decode(bytes, number)) {
      return describe<ProtocolError>("the peer's GPU channel sent a malformed note");
    }
    dropDescriptor(number);
    return {};
  }

 private:
  void recallDescriptor(uint64_t number) override { host().note(wire::encode(number)); }

  void exposeLarge(const Chunk& chunk, Exposed exposed) override {
    stageOnHost(chunk, Staging::Kind::kSharedHost, sender(),
                [this, &chunk, exposed = std::move(exposed)](const Error& failure, Lease staging) {
                  if (failure) return exposed(failure, {});
                  BufferLocator locator{staging->id, staging->size};
                  const Error error =
                      host().connection().sendFd(staging->descriptor.get(), locator.descriptor);
                  if (!error) keep(chunk, staging, locator.descriptor);
                  staging.reset();
                  exposed(error, wire::encode(locator));
                });
  }

  void pullLarge(const Chunk& chunk, std::string_view bytes, Done done) override {
    Imports::Mapped mapped;
    if (Error error = map(chunk, bytes, mapped)) return done(error);
    char* run = mapped->base;
    fillAfterFence(chunk, run, holding(std::move(mapped), std::move(done)));
  }

  Error map(const Chunk& chunk, std::string_view bytes, Imports::Mapped& mapped) {
    BufferLocator locator;
    const auto malformed = [] {
      return describe<ProtocolError>("the peer's GPU channel sent a malformed locator");
    };
    if (!wire::decode(bytes, locator) || locator.size > tuning::kSharedChunkBytes) {
      return malformed();
    }
    os::Fd descriptor;
    if (Error error = host().connection().takeFd(locator.descriptor, descriptor)) return error;
    Imports::Mapped found;
    if (Error error =
            imports_.hostMemory(chunk.place, locator.id, descriptor, locator.size, found)) {
      return error;
    }
    if (found->size < chunk.length) return malformed();
    mapped = std::move(found);
    return {};
  }

  const std::string deviceType_;
  Imports imports_;
};

}  // namespace

std::unique_ptr<channel::Channel> openPinnedChannel(channel::Host& host, std::string deviceType) {
  return std::make_unique<PinnedChannel>(host, std::move(deviceType));
}

}  // namespace tensorpipe::gpu
