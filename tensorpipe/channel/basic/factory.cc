#include <tensorpipe/channel/basic/factory.h>

#include <unordered_map>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/mpt/factory.h>

namespace tensorpipe::channel::basic {
namespace {

class BasicChannel final : public Channel {
 public:
  explicit BasicChannel(Host& host) : host_(host) {}

  std::string refusal(const Load& load) override { return unlessHostToHost(load); }
  bool needsLocator() const override { return false; }

  void expose(const Chunk& chunk, Exposed exposed) override {
    host_.sendBytes(chunk);
    exposed({}, {});
  }

  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    host_.stopSending(chunk);
    done();
  }

  void pull(const Chunk& chunk, std::string_view /*locator*/, Done done) override {
    pulls_.emplace(&chunk, std::move(done));
    host_.expectBytes(chunk, [this, &chunk](const Error& error) { finish(chunk, error); });
  }

  void abandon(const Chunk& chunk) override {
    if (!pulls_.contains(&chunk)) return;
    host_.stopExpecting(chunk);
    finish(chunk, makeError<CancelledError>());
  }

 private:
  void finish(const Chunk& chunk, const Error& error) { pulls_.extract(&chunk).mapped()(error); }

  Host& host_;
  std::unordered_map<const Chunk*, Done> pulls_;
};

class WithLanes final : public PlainContext<BasicChannel> {
 public:
  using PlainContext::PlainContext;

  std::vector<std::shared_ptr<Context>> preferred() override { return {mpt::create({}, {})}; }
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<WithLanes>("basic");
}

std::shared_ptr<Context> createForced() {
  return std::make_shared<PlainContext<BasicChannel>>("basic");
}

}  // namespace tensorpipe::channel::basic
