#include <tensorpipe/transport/ibv/connection.h>

#include <tensorpipe/wire/codec.h>

namespace tensorpipe::transport::ibv {

void IbvConnection::start(loop::Engine& engine, const Limits& limits) {
  socket_->start(engine, limits);
  const auto onMessage = [this, &engine](std::string_view message) {
    // A stray client costs no more than its socket.
    if (!rendezvous_ && !rings_) meet(engine);
    if (!writeError_) this->onMessage(message);
  };
  tether_.emplace(engine, std::move(socket_), onMessage,
                  [this](const Error& error) { end(error); });
  if (role_ == Role::kDialled) meet(engine);
}

void IbvConnection::meet(loop::Engine& engine) {
  Rendezvous::Setup setup{
      .engine = engine,
      .use = QueuePair::Use::kStream,
      .send = [this](std::string_view message) { tether_->send(message); },
      .done = [this](const Error& error, auto pair) { onLinked(error, std::move(pair)); }};
  if (Error error = survey_->ports(setup.ports)) {
    if (role_ == Role::kAccepted) tether_->send(Rendezvous::defeat(error));
    end(error);
  } else if (role_ == Role::kDialled) {
    rendezvous_.emplace(std::move(setup));
  } else {
    rendezvous_.emplace(std::move(setup), socket());
  }
}

void IbvConnection::onMessage(std::string_view message) {
  if (rendezvous_) return rendezvous_->onMessage(message);
  InboxAddress inbox;
  uint64_t received = 0;
  std::string reason;
  if (!rings_->aimed() && wire::decode(message, inbox)) {
    if (Error error = rings_->aimAt(inbox)) return end(error);
    activateUser();
  } else if (wire::decode(message, received)) {
    rings_->confirm(received);
    activateUser();
  } else if (wire::decode(message, reason)) {
    end(describe<IbvError>("the peer says: ", printable(reason)));
  } else {
    end(describe<ProtocolError>("the peer does not follow the RDMA handshake"));
  }
}

void IbvConnection::onLinked(const Error& error, std::unique_ptr<QueuePair> pair) {
  rendezvous_.reset();
  if (error) {
    if (error.isOfType<IbvError>()) survey_->forget();
    return end(error);
  }
  pair->onActivity = [this] { activateUser(); };
  if (Error refusal = rings_.emplace(std::move(pair)).allocate()) {
    rings_.reset();
    tether_->send(wire::encode(refusal.what()));
    return end(refusal);
  }
  tether_->send(wire::encode(rings_->inbox()));
  activateUser();
}

size_t IbvConnection::write(Pieces pieces) {
  if (rings_ && rings_->writable() == 0) pump();
  if (!rings_ || writeError_) return 0;
  const size_t count = rings_->write(pieces);
  noticeFailure();
  return count;
}

size_t IbvConnection::read(Pieces pieces, bool /*bulk*/) {
  pump();
  if (rings_ && rings_->readable() > 0) return rings_->read(pieces);
  readError_ = writeError_;
  return 0;
}

size_t IbvConnection::undelivered() {
  if (!rings_) return 0;
  if (rings_->undelivered() > 0) pump();
  return rings_->undelivered();
}

bool IbvConnection::arm(Interest interest) {
  if (rings_ && !writeError_) rings_->pair().arm();
  pump();
  if (writeError_) return !interest.input && !interest.room && !interest.delivery;
  if (!rings_) return !interest.delivery;
  return !(interest.input && rings_->readable() > 0) &&
         !(interest.room && rings_->writable() > 0) &&
         !(interest.delivery && rings_->undelivered() == 0);
}

void IbvConnection::report(PipeInfo& info) const {
  if (rings_) info.counters["ibv_staged_bytes"] = rings_->written() + rings_->received();
}

void IbvConnection::pump() {
  if (!rings_ || writeError_) return;
  rings_->pump();
  noticeFailure();
}

void IbvConnection::noticeFailure() {
  const Error& error = rings_->pair().error();
  if (error) end(error);
}

// An acknowledgement that was lost is not sent again once this side is gone.
void IbvConnection::sayFarewell() {
  if (rings_ && rings_->received() > 0) tether_->send(wire::encode(rings_->received()));
}

void IbvConnection::end(const Error& error) {
  if (writeError_) return;
  writeError_ = error;
  rendezvous_.reset();
  if (rings_) {
    // What arrived before is still read.
    rings_->pair().fail(error);
    rings_->pump();
  }
  sayFarewell();
  tether_->hangUp();
  activateUser();
}

}  // namespace tensorpipe::transport::ibv
