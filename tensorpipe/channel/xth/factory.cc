#include <tensorpipe/channel/xth/factory.h>

#include <algorithm>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/pooled_pulls.h>
#include <tensorpipe/channel/xth/shelf.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/os/streaming_copy.h>

namespace tensorpipe::channel::xth {
namespace {

Error withdrawn() {
  return describe<RouteError>("the sender took its memory back");
}

void copyPiece(const iovec& target, const iovec& source, bool bulk) {
  auto* to = static_cast<char*>(target.iov_base);
  const auto* from = static_cast<const char*>(source.iov_base);
  // Within one process a tensor may be read into the very memory that it is sent from.
  if (to == from) return;
  if (bulk) return os::copyStreaming(to, from, target.iov_len);
  std::memcpy(to, from, target.iov_len);
}

class XthChannel final : public Channel {
 public:
  explicit XthChannel(Host& host) : pulls_(host.engine()), problem_(Shelf::create(ours_)) {
    if (ours_) host.note(ours_->name());
  }

  Error onNote(std::string_view name) override {
    theirs_ = Shelf::named(std::string(name));
    return {};
  }

  std::string refusal(const Load& load) override {
    return theirs_ ? unlessHostToHost(load) : "the peer is another process";
  }

  void expose(const Chunk& chunk, Exposed exposed) override {
    if (ours_) ours_->expose(chunk);
    exposed(Error(problem_), {});
  }

  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    ours_->revoke(chunk.id);
    done();
  }

  void pull(const Chunk& chunk, std::string_view /*locator*/, Done done) override {
    const std::shared_ptr<Exposure> exposure = theirs_ ? theirs_->find(chunk.id) : nullptr;
    if (!exposure) return done(withdrawn());
    const auto sameLength = [](const iovec& a, const iovec& b) { return a.iov_len == b.iov_len; };
    if (!std::ranges::equal(exposure->pieces(), chunk.pieces, sameLength)) {
      return done(describe<ProtocolError>("the sender exposed other buffers than were asked for"));
    }
    const auto copy = [exposure, bulk = chunk.length >= tuning::kStreamingBytes](Pieces targets,
                                                                                 Pieces sources) {
      const bool copied = exposure->whileValid([&] {
        for (size_t index = 0; index < targets.size(); index++) {
          copyPiece(targets[index], sources[index], bulk);
        }
      });
      return copied ? Error() : withdrawn();
    };
    pulls_.run(chunk, addressesOf(exposure->pieces()), copy, std::move(done));
  }

  void abandon(const Chunk& chunk) override { pulls_.abandon(chunk); }

 private:
  PooledPulls pulls_;
  std::shared_ptr<Shelf> ours_;
  std::shared_ptr<Shelf> theirs_;
  Error problem_;
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<PlainContext<XthChannel>>("xth");
}

}  // namespace tensorpipe::channel::xth
