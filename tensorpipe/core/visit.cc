#include <tensorpipe/core/visit.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/core/doorkeeper.h>
#include <tensorpipe/core/protocol.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::core {

Visit::Visit(Doorkeeper& doorkeeper, std::shared_ptr<transport::Connection> connection,
             std::string transport, int64_t priority, Reception* reception)
    : doorkeeper_(doorkeeper),
      transport_(std::move(transport)),
      priority_(priority),
      reception_(reception),
      dialogue_(doorkeeper.engine(), std::move(connection), doorkeeper.limits(),
                doorkeeper.limits().handshakeTime, /*dials=*/false, [this](const Error& error) {
                  if (!pass_ || !pass_->setUp) logDecision("a handshake ended: ", error.what());
                  doorkeeper_.dismiss(*this);
                }) {
  dialogue_.expect<wire::Hello>([this](wire::Hello& hello) { onHello(hello); });
}

void Visit::onHello(wire::Hello& hello) {
  challenge_.diallerNonce = std::move(hello.nonce);
  challenge_.ticket = std::move(hello.ticket);
  if (challenge_.ticket.empty()) {
    if (!reception_) return refuse(describe<ProtocolError>("this address takes no new pipes"));
    challenge_.key = reception_->key();
  } else {
    const auto pass = doorkeeper_.findPass(challenge_.ticket);
    if (!pass || (pass->reception && transport_.empty())) {
      return refuse(describe<ProtocolError>("the ticket is not of this listener"));
    }
    challenge_.key = pass->key;
    reception_ = pass->reception;
    if (reception_) pass_ = pass;
  }

  if (challenge_.key.empty() != challenge_.diallerNonce.empty()) {
    return refuse(describe<AuthenticationError>(
        "authentication failed: ",
        challenge_.key.empty() ? "the side that connected has a key, and the listener has none"
                               : "the listener needs a key; give it in the URL, in ContextOptions "
                                 "or in TP_AUTH_KEY"));
  }
  if (challenge_.key.empty()) return admit();
  if (Error error = os::randomBytes(kNonceBytes, challenge_.listenerNonce)) return refuse(error);
  dialogue_.say(wire::Hello{challenge_.listenerNonce});
  dialogue_.expect<wire::Proof>([this](const wire::Proof& proof) { onProof(proof); });
}

void Visit::onProof(const wire::Proof& proof) {
  wire::Proof ours;
  Error error = challenge_.verify(channel::Endpoint::kConnect, proof.mac);
  if (!error) error = challenge_.prove(channel::Endpoint::kListen, ours.mac);
  if (error) return refuse(error);
  dialogue_.say(ours);
  admit();
}

void Visit::admit() {
  dialogue_.connection().trust();
  if (challenge_.ticket.empty()) {
    stage_ = Stage::kWaiting;
    if (doorkeeper_.hasRoom(*reception_)) welcome();
    return;
  }
  if (pass_ && pass_->usesLeft == 0)
    return refuse(describe<ProtocolError>("the ticket is used up"));
  stage_ = Stage::kWelcomed;
  dialogue_.say(wire::Welcome{});
  if (!pass_) return dialogue_.conclude([this] { joinChannel(); });
  pass_->usesLeft--;
  awaitSetup();
}

void Visit::joinChannel() {
  const auto pass = doorkeeper_.findPass(challenge_.ticket);
  auto connection = dialogue_.release();
  doorkeeper_.dismiss(*this);
  if (pass) pass->joined({}, std::move(connection));
}

void Visit::welcome() {
  stage_ = Stage::kWelcomed;
  const auto backends = reception_->backends();
  wire::Welcome welcome{termsOf(doorkeeper_.limits(), backends->routes())};
  for (const Transport& better : backends->transports()) {
    if (better.priority <= priority_) break;
    wire::Upgrade offer{better.context->domainDescriptor(), "", better.problem};
    if (offer.problem.empty()) {
      const Error error = doorkeeper_.addressFor(*reception_, better,
                                                 dialogue_.connection().socket(), offer.address);
      if (error) offer.problem = error.what();
    }
    welcome.upgrades.push_back(std::move(offer));
  }
  const Pass pass{challenge_.key, nullptr, reception_, backends, welcome.upgrades.size()};
  if (Error error = doorkeeper_.issue(pass, pass_)) return refuse(error);
  welcome.ticket = pass_->ticket;
  dialogue_.say(welcome);
  awaitSetup();
}

void Visit::awaitSetup() {
  dialogue_.expect<wire::Setup>([this](wire::Setup& setup) { onSetup(setup); });
}

void Visit::onSetup(wire::Setup& setup) {
  if (!std::exchange(pass_->setUp, true)) {
    Handshake handshake{dialogue_.release(), pass_->backends, transport_, std::move(setup.terms),
                        setup.pipeId};
    for (const auto& [name, reason] : setup.passedOverTransports) {
      handshake.passedOverTransports.emplace(printable(name), printable(reason));
    }
    reception_->receive(handshake, std::move(setup.name));
  }
  doorkeeper_.dismiss(*this);
}

void Visit::refuse(const Error& error) {
  logDecision("a connection is refused: ", error.what());
  dialogue_.say(wire::Refusal{error.isOfType<AuthenticationError>(), error.what()});
  dialogue_.conclude([this] { doorkeeper_.dismiss(*this); });
}

}  // namespace tensorpipe::core
