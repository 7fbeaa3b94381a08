#include <tensorpipe/channel/cma/factory.h>

#include <unistd.h>

#include <optional>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/cma/seal.h>
#include <tensorpipe/channel/pooled_pulls.h>
#include <tensorpipe/common/tuning.h>
#include <tensorpipe/os/socket.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::channel::cma {
namespace {

// Bounds a locator, and the time that planning one copy takes from other pipes.
constexpr size_t kChunkBytes = 256 * tuning::kMiB;

struct Introduction {
  int32_t pid = 0;
  int32_t socket = -1;
  Seal::Reference seal;
  NOP_STRUCTURE(Introduction, pid, socket, seal);
};

struct Locator {
  Seal::Reference seal;
  std::vector<uintptr_t> addresses;
  NOP_STRUCTURE(Locator, seal, addresses);
};

bool isDenial(const Error& error) {
  const auto system = error.castToType<SystemError>();
  const int code = system ? system->errorCode() : 0;
  return code == EPERM || code == EACCES || code == ENOSYS;
}

std::string explained(const Error& error) {
  if (!isDenial(error)) return error.what();
  return error.what() +
         " (it needs ptrace rights over the peer: the same user, kernel.yama.ptrace_scope 0, and"
         " no seccomp filter against it)";
}

class CmaChannel final : public Channel {
 public:
  CmaChannel(Host& host, bool forced) : host_(host), forced_(forced), pulls_(host.engine()) {
    std::string random;
    if (os::randomBytes(sizeof lastSealValue_, random)) return;
    std::memcpy(&lastSealValue_, random.data(), sizeof lastSealValue_);
    identity_.emplace(++lastSealValue_);
    host.note(
        wire::encode(Introduction{getpid(), host.connection().socket(), identity_->reference()}));
  }

  Error onNote(std::string_view bytes) override {
    if (wire::decode(bytes, peer_.emplace())) return {};
    return describe<ProtocolError>("the peer's cma channel sent a malformed note");
  }

  std::string refusal(const Load& load) override {
    if (!load.hostToHost()) return unlessHostToHost(load);
    if (!peer_) return "the peer did not name its process";
    if (!tried_) prove();
    if (!denial_.empty() || forced_) return denial_;
    if (load.bytes < load.pieces * tuning::kSmallestCrossMemoryPiece) {
      return "the tensors are so small that the pipe's connection is faster";
    }
    // The ring needs a core for each sender.
    const bool fewSenders = host_.engine().busyPollers() <= tuning::kFewCores;
    return ringIsFaster_ && fewSenders
               ? "with so few cores of this processor, the shared ring is faster"
               : "";
  }

  Pace pace(const Chunk& /*whole*/) override { return {.chunkBytes = kChunkBytes}; }

  void expose(const Chunk& chunk, Exposed exposed) override {
    const Seal& seal = seals_.try_emplace(&chunk, ++lastSealValue_).first->second;
    exposed({}, wire::encode(Locator{seal.reference(), addressesOf(chunk.pieces)}));
  }

  void withdraw(const Chunk& chunk, std::function<void()> done) override {
    seals_.erase(&chunk);
    done();
  }

  void pull(const Chunk& chunk, std::string_view bytes, Done done) override {
    Locator locator;
    if (!wire::decode(bytes, locator) || locator.addresses.size() != chunk.pieces.size()) {
      return done(describe<ProtocolError>("the peer's cma channel sent a malformed locator"));
    }
    const auto copy = [pid = pid_](Pieces targets, Pieces sources) {
      return readProcess(pid, targets, sources);
    };
    pulls_.run(chunk, locator.addresses, copy,
               [this, seal = locator.seal, done = std::move(done)](const Error& copyError) {
                 const Error error = copyError ? copyError : Seal::check(pid_, seal);
                 if (isDenial(error)) denial_ = explained(error);
                 done(error);
               });
  }

  void abandon(const Chunk& chunk) override { pulls_.abandon(chunk); }

 private:
  // Waits for the first large tensor, so that other pipes never make these system calls.
  void prove() {
    tried_ = true;
    ringIsFaster_ = host_.connection().sharesMemory() && os::kernelCopiesSlowly() &&
                    os::usableCores() <= tuning::kFewCores;
    Error error = os::peerProcess(host_.connection().socket(), peer_->pid, peer_->socket, pid_);
    if (!error) error = Seal::check(pid_, peer_->seal);
    if (error) denial_ = explained(error);
  }

  Host& host_;
  const bool forced_;

  uint64_t lastSealValue_ = 0;
  std::optional<Seal> identity_;
  std::unordered_map<const Chunk*, Seal> seals_;

  std::optional<Introduction> peer_;
  bool tried_ = false;
  bool ringIsFaster_ = false;
  pid_t pid_ = 0;
  std::string denial_;
  PooledPulls pulls_;
};

class CmaContext final : public Context {
 public:
  explicit CmaContext(bool forced) : forced_(forced) {}

  std::string kind() const override { return "cma"; }

  std::string problem() const override {
    const Seal seal(1);
    const Error error = Seal::check(getpid(), seal.reference());
    return error ? error.what() + " (allow this call in the seccomp filter)" : "";
  }

  std::unique_ptr<Channel> open(Host& host) override {
    return std::make_unique<CmaChannel>(host, forced_);
  }

 private:
  const bool forced_;
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<CmaContext>(/*forced=*/false);
}

std::shared_ptr<Context> createForced() {
  return std::make_shared<CmaContext>(/*forced=*/true);
}

}  // namespace tensorpipe::channel::cma
