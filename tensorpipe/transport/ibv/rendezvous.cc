#include <tensorpipe/transport/ibv/rendezvous.h>

#include <algorithm>
#include <cstring>

#include <tensorpipe/common/log.h>
#include <tensorpipe/transport/ibv/off_engine.h>
#include <tensorpipe/transport/ibv/tuning.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::transport::ibv {
namespace {

// The largest packet: a path can pass small ones and drop these.
constexpr size_t kProbeBytes = 4096;
constexpr char kProbeFill = 0x5a;

}  // namespace

struct Rendezvous::Message {
  Step step = Step::kDefeat;
  // All of the caller's, or the one that the chooser proposes.
  std::vector<PortAddress> ports;
  // Which of the caller's is proposed.
  uint32_t choice = 0;
  QueuePairAddress pair;
  uint64_t probeAddress = 0;
  uint32_t probeKey = 0;
  std::string reason;

  NOP_STRUCTURE(Message, step, ports, choice, pair, probeAddress, probeKey, reason);
};

Rendezvous::Rendezvous(Setup setup) : setup_(std::move(setup)), state_(State::kCalling) {
  Message message{Step::kPorts};
  for (const Port& port : setup_.ports) message.ports.push_back(port.address);
  setup_.send(wire::encode(message));
}

Rendezvous::Rendezvous(Setup setup, int socket)
    : setup_(std::move(setup)),
      state_(State::kAwaitingPorts),
      ourHost_(os::SocketAddress::localOf(socket)),
      theirHost_(os::SocketAddress::remoteOf(socket)) {}

std::string Rendezvous::defeat(const Error& error) {
  return wire::encode(Message{.step = Step::kDefeat, .reason = error.what()});
}

void Rendezvous::onMessage(std::string_view bytes) {
  Message message;
  const bool valid = wire::decode(bytes, message) && message.ports.size() <= kMostPorts;
  const auto is = [&](State state, Step step) {
    return valid && state_ == state && message.step == step;
  };
  if (is(State::kAwaitingPorts, Step::kPorts)) {
    onPorts(std::move(message.ports));
  } else if (is(State::kAwaitingAnswer, Step::kAcceptance)) {
    onAcceptance(message);
  } else if (is(State::kAwaitingAnswer, Step::kRefusal)) {
    noteFailure("the peer says: " + printable(message.reason));
    proposeNext();
  } else if (is(State::kCalling, Step::kProposal) && message.ports.size() == 1 &&
             message.choice < setup_.ports.size()) {
    onProposal(message);
  } else if (is(State::kCalling, Step::kProven) && pair_) {
    finish({});
  } else if (is(State::kCalling, Step::kDefeat)) {
    finish(describe<IbvError>("the peer says: ", printable(message.reason)));
  } else {
    finish(describe<ProtocolError>("the peer does not follow the RDMA handshake"));
  }
}

void Rendezvous::onPorts(std::vector<PortAddress> ports) {
  theirs_ = std::move(ports);
  pairs_ = rankPairs(setup_.ports, theirs_, ourHost_, theirHost_);
  pairs_.resize(std::min(pairs_.size(), tuning::kIbvPairsToTry));
  if (pairs_.empty()) failures_ = "; the two sides have no ports of the same kind";
  proposeNext();
}

void Rendezvous::proposeNext() {
  timer_.cancel();
  while (tried_ < pairs_.size()) {
    const auto [ours, theirs] = pairs_[tried_];
    if (Error error = prepare(setup_.ports[ours])) {
      noteFailure(error.what());
      continue;
    }
    state_ = State::kAwaitingAnswer;
    return setup_.send(wire::encode(Message{Step::kProposal,
                                            {setup_.ports[ours].address},
                                            static_cast<uint32_t>(theirs),
                                            pair_->address()}));
  }
  const Error error = describe<IbvError>("no RDMA link works", failures_);
  setup_.send(defeat(error));
  finish(error);
}

// On RoCE, connecting waits for the peer's Ethernet address: a second, if nobody answers. So a
// spare queue pair does it first, on another thread. The chooser's host learns ours by being asked.
void Rendezvous::onProposal(const Message& proposal) {
  const Port& port = setup_.ports[proposal.choice];
  const Error error = prepare(port);
  if (error || port.address.type == IBV_GID_TYPE_IB) return answer(proposal, error);
  state_ = State::kFindingPath;
  const auto result = std::make_shared<Error>();
  offEngine(
      setup_.engine,
      [port, proposal, domain = pair_->domain(), result] {
        QueuePair spare;
        *result = spare.create(domain, QueuePair::Use::kReads, nullptr);
        if (!*result) *result = spare.connect(port, proposal.ports[0], proposal.pair);
      },
      [this, proposal, result, alive = std::weak_ptr(alive_)] {
        if (!alive.expired()) answer(proposal, *result);
      });
}

void Rendezvous::answer(const Message& proposal, Error error) {
  state_ = State::kCalling;
  if (!error)
    error = pair_->connect(setup_.ports[proposal.choice], proposal.ports[0], proposal.pair);
  if (error) {
    pair_.reset();
    return setup_.send(wire::encode(Message{.step = Step::kRefusal, .reason = error.what()}));
  }
  setup_.send(wire::encode(Message{.step = Step::kAcceptance,
                                   .pair = pair_->address(),
                                   .probeAddress = addressOf(probe_.data()),
                                   .probeKey = probe_.remoteKey()}));
}

void Rendezvous::onAcceptance(const Message& acceptance) {
  const auto [ours, theirs] = pairs_[tried_];
  if (Error error = pair_->connect(setup_.ports[ours], theirs_[theirs], acceptance.pair)) {
    noteFailure(error.what());
    return proposeNext();
  }
  state_ = State::kProbing;
  probeBytes_ = std::min<size_t>(kProbeBytes, pair_->largestMessage());
  std::memset(probe_.data(), kProbeFill, probeBytes_);
  const auto transfer = [&](ibv_wr_opcode opcode, const char* local) {
    return Work{opcode,
                addressOf(local),
                static_cast<uint32_t>(probeBytes_),
                probe_.localKey(),
                acceptance.probeAddress,
                acceptance.probeKey};
  };
  pair_->post(std::array{transfer(IBV_WR_RDMA_WRITE, probe_.data()),
                         transfer(IBV_WR_RDMA_READ, probe_.data() + kProbeBytes)});
  pair_->onActivity = [this] { checkProbe(false); };
  timer_.start(setup_.engine, tuning::kIbvProbeTime, [this] { checkProbe(true); });
  checkProbe(false);
}

void Rendezvous::checkProbe(bool timeIsUp) {
  pair_->arm();
  pair_->poll();
  if (pair_->error()) {
    noteFailure(pair_->error().what());
  } else if (pair_->completed() < pair_->posted()) {
    if (!timeIsUp) return;
    noteFailure(concat("a test packet got no answer in ", tuning::kIbvProbeTime.count(), " ms"));
  } else if (std::memcmp(probe_.data(), probe_.data() + kProbeBytes, probeBytes_) != 0) {
    noteFailure("a test packet came back changed");
  } else {
    setup_.send(wire::encode(Message{Step::kProven}));
    return finish({});
  }
  proposeNext();
}

void Rendezvous::noteFailure(const std::string& reason) {
  const auto [ours, theirs] = pairs_[tried_++];
  const std::string failure = concat(setup_.ports[ours].address.label, " to ",
                                     printable(theirs_[theirs].label), ": ", reason);
  logDecision("ibv cannot link ", failure);
  failures_ += "; " + failure;
}

Error Rendezvous::prepare(const Port& port) {
  pair_ = std::make_unique<QueuePair>();
  std::shared_ptr<Domain> domain = setup_.domain;
  if (!domain) {
    if (Error error = Domain::create(port.nic, domain)) return error;
  }
  const unsigned access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  if (Error error = probe_.allocate(domain, 2 * kProbeBytes, access)) return error;
  return pair_->create(std::move(domain), setup_.use, &setup_.engine);
}

void Rendezvous::finish(const Error& error) {
  timer_.cancel();
  if (error) {
    pair_.reset();
  } else {
    pair_->onActivity = nullptr;
    logDecision("ibv links over ", pair_->port().address.label);
  }
  const auto done = setup_.done;
  done(error, std::move(pair_));
}

}  // namespace tensorpipe::transport::ibv
