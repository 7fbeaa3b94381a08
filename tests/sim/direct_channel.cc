#include <tests/sim/direct_channel.h>

#include <tests/sim/check.h>

namespace tensorpipe::test {
namespace {

class DirectChannel final : public channel::Channel {
 public:
  DirectChannel(Fabric& fabric, Chores& chores) : fabric_(fabric), chores_(chores) {}
  // Only a side that is killed goes with chunks exposed.
  ~DirectChannel() override {
    for (const auto& [chunk, locator] : locators_) fabric_.exposed.erase(locator);
  }

  std::string refusal(const channel::Load& /*load*/) override { return fails() ? "not now" : ""; }
  bool needsConfirmation(size_t /*bytes*/) const override { return fabric_.confirms; }

  bool gainsByGuessing() const override { return !fabric_.choices.oneIn(4); }

  channel::Pace pace(const Chunk& whole) override {
    return {1 + whole.length / (1 + fabric_.choices.size(4)), 1 + fabric_.choices.size(3)};
  }

  void expose(const Chunk& chunk, Exposed exposed) override {
    soonerOrLater([this, &chunk, exposed] {
      if (fails() || (chunk.abandoned && fabric_.choices.oneIn(2))) return exposed(failure(), {});
      const std::string locator = std::to_string(fabric_.exposures++);
      TP_CHECK(locators_.emplace(&chunk, locator).second);
      fabric_.exposed.emplace(locator, &chunk);
      exposed({}, locator);
    });
  }

  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    soonerOrLater([this, &chunk, done] {
      TP_CHECK(locators_.contains(&chunk));
      fabric_.exposed.erase(locators_.extract(&chunk).mapped());
      done();
    });
  }

  void pull(const Chunk& chunk, std::string_view locator, Done done) override {
    soonerOrLater([this, &chunk, locator = std::string(locator), done] {
      const auto source = fabric_.exposed.find(locator);
      const bool readable =
          source != fabric_.exposed.end() && source->second->length == chunk.length;
      const bool failed = fails() || (!readable && !fabric_.confirms);
      std::string bytes(chunk.length, '?');
      if (readable && !failed) Cursor(source->second->pieces).drain(bytes.data(), bytes.size());
      TP_CHECK(Cursor(chunk.pieces).fill(bytes.data(), bytes.size()) == chunk.length);
      done(failed ? failure() : Error());
    });
  }

 private:
  static Error failure() { return makeError<RouteError>("the fabric failed"); }
  bool fails() { return fabric_.choices.oneIn(fabric_.failsOneIn); }

  void soonerOrLater(std::function<void()> chore) {
    fabric_.choices.oneIn(3) ? chore() : chores_.push_back(std::move(chore));
  }

  Fabric& fabric_;
  Chores& chores_;
  std::map<const Chunk*, std::string> locators_;
};

class DirectContext final : public channel::Context {
 public:
  DirectContext(Fabric& fabric, Chores& chores) : fabric_(fabric), chores_(chores) {}

  std::string kind() const override { return "direct"; }
  std::unique_ptr<channel::Channel> open(channel::Host& /*host*/) override {
    return std::make_unique<DirectChannel>(fabric_, chores_);
  }

 private:
  Fabric& fabric_;
  Chores& chores_;
};

}  // namespace

std::shared_ptr<channel::Context> makeDirectChannel(Fabric& fabric, Chores& chores) {
  return std::make_shared<DirectContext>(fabric, chores);
}

}  // namespace tensorpipe::test
