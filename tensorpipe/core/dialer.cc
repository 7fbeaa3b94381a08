#include <tensorpipe/core/dialer.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/core/protocol.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::core {

Knock::Knock(loop::Engine& engine, const Limits& limits, std::chrono::milliseconds time,
             std::shared_ptr<transport::Connection> connection, Challenge challenge,
             Answered answered)
    : challenge_(std::move(challenge)),
      answered_(std::move(answered)),
      dialogue_(engine, std::move(connection), limits, time, /*dials=*/true,
                [this](const Error& error) { fail(error); }) {
  if (challenge_.key.empty()) {
    awaitWelcome();
  } else if (Error error = os::randomBytes(kNonceBytes, challenge_.diallerNonce)) {
    dialogue_.conclude([this, error] { fail(error); });
    return;
  } else {
    dialogue_.expect<wire::Hello>([this](const wire::Hello& hello) { onChallenge(hello); });
  }
  dialogue_.say(wire::Hello{challenge_.diallerNonce, challenge_.ticket});
}

void Knock::onChallenge(const wire::Hello& hello) {
  challenge_.listenerNonce = hello.nonce;
  wire::Proof ours;
  if (Error error = challenge_.prove(channel::Endpoint::kConnect, ours.mac)) return fail(error);
  dialogue_.say(ours);
  dialogue_.expect<wire::Proof>([this](const wire::Proof& theirs) {
    const Error error = challenge_.verify(channel::Endpoint::kListen, theirs.mac);
    error ? fail(error) : awaitWelcome();
  });
}

void Knock::awaitWelcome() {
  dialogue_.expect<wire::Welcome>([this](wire::Welcome& welcome) {
    dialogue_.connection().trust();
    Answered(this->answered_)({}, welcome);
  });
}

void Knock::fail(const Error& error) {
  dialogue_.release();
  wire::Welcome none;
  std::exchange(answered_, nullptr)(error, none);
}

Dialer::Dialer(loop::Engine& engine, const Limits& limits, Request request, Finished finished)
    : engine_(engine),
      limits_(limits),
      request_(std::move(request)),
      finished_(std::move(finished)) {
  first_ = std::make_unique<Knock>(engine, limits_, limits_.handshakeTime,
                                   request_.transport->context->connect(request_.address),
                                   Challenge{.key = request_.key},
                                   [this](const Error& error, wire::Welcome& welcome) {
                                     error ? finish(error) : onWelcome(welcome);
                                   });
}

void Dialer::onWelcome(wire::Welcome& welcome) {
  welcome_ = std::move(welcome);
  tryNextUpgrade();
}

void Dialer::tryNextUpgrade() {
  upgrade_.reset();
  while (nextUpgrade_ < welcome_.upgrades.size()) {
    const wire::Upgrade& offer = welcome_.upgrades[nextUpgrade_++];
    const Transport* transport = request_.backends->findKind(offer.kind);
    if (!transport) {
      passOver(printable(offer.kind), "the side that connected has not registered it");
    } else if (!transport->problem.empty()) {
      passOver(transport->name, transport->problem);
    } else if (!offer.problem.empty()) {
      passOver(transport->name, "at the listener: " + printable(offer.problem));
    } else {
      upgrade_ =
          std::make_unique<Knock>(engine_, limits_, limits_.handshakeTime / kUpgradeShareOfTime,
                                  transport->context->connect(offer.address),
                                  Challenge{.key = request_.key, .ticket = welcome_.ticket},
                                  [this, transport](const Error& error, wire::Welcome& /*empty*/) {
                                    if (!error) return setUp(*upgrade_, *transport);
                                    if (settingUp_) return finish(error);
                                    passOver(transport->name, error.what());
                                    tryNextUpgrade();
                                  });
      return;
    }
  }
  setUp(*first_, *request_.transport);
}

void Dialer::passOver(const std::string& name, std::string reason) {
  logDecision("transport ", name, " is passed over: ", reason);
  result_.passedOverTransports.emplace(name, std::move(reason));
}

void Dialer::setUp(Knock& knock, const Transport& transport) {
  for (const Transport& better : request_.backends->transports()) {
    if (better.priority <= transport.priority) break;
    if (result_.passedOverTransports.contains(better.name)) continue;
    passOver(better.name, better.problem.empty() ? "the listener lacks it, or does not prefer it"
                                                 : better.problem);
  }
  std::string id;
  if (Error error = os::randomBytes(sizeof result_.pipeId, id)) return finish(error);
  std::memcpy(&result_.pipeId, id.data(), id.size());
  result_.backends = request_.backends;
  result_.transport = transport.name;
  result_.peer = std::move(welcome_.terms);
  settingUp_ = true;
  knock.dialogue().say(wire::Setup{termsOf(limits_, request_.backends->routes()), request_.name,
                                   result_.pipeId, result_.passedOverTransports});
  knock.dialogue().conclude([this, &knock] {
    result_.connection = knock.dialogue().release();
    finish({});
  });
}

void Dialer::finish(const Error& cause) {
  // To a caller, TimeoutError means that the call may be repeated.
  const Error error = cause.isOfType<TimeoutError>()
                          ? describe<PeerLostError>("connecting to ", printable(request_.address),
                                                    ": ", cause.what())
                          : cause;
  first_.reset();
  upgrade_.reset();
  Handshake result = std::move(result_);
  std::exchange(finished_, nullptr)(error, result);
}

}  // namespace tensorpipe::core
