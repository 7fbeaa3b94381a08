#include <tensorpipe/core/link.h>

#include <algorithm>

#include <tensorpipe/common/log.h>

namespace tensorpipe::core {

Route::Route(Link& link, const RouteSpec& spec, const std::vector<std::string>& peerKinds)
    : kind(spec.kind), report{spec.name}, link_(link) {
  peerIndex = static_cast<uint32_t>(std::ranges::find(peerKinds, kind) - peerKinds.begin());
  if (!spec.problem.empty()) {
    passOver(spec.problem);
  } else if (peerIndex == peerKinds.size()) {
    passOver("the peer has not registered it, or it does not work there");
  } else {
    channel = spec.context->open(*this);
  }
}

void Route::passOver(std::string reason) {
  if (reason == report.passedOver) return;
  logDecision("channel ", printable(report.name), " is passed over: ", reason);
  report.passedOver = std::move(reason);
}

loop::Engine& Route::engine() {
  return link_.surroundings.engine();
}

transport::Connection& Route::connection() {
  return link_.surroundings.connection();
}

channel::Endpoint Route::endpoint() const {
  return link_.surroundings.endpoint();
}

void Route::note(std::string_view bytes) {
  link_.send(wire::Note{peerIndex, std::string(bytes)});
}

void Route::hurry() {
  if (link_.open) link_.writer.flush(connection(), tuning::kBytesPerTurn);
}

void Route::sendBytes(const Chunk& chunk) {
  link_.bulk.send(chunk);
  link_.surroundings.requestFlush();
}

void Route::expectBytes(const Chunk& chunk, Done done) {
  link_.bulk.expect(chunk, std::move(done));
}

void Route::stopSending(const Chunk& chunk) {
  link_.bulk.stopSending(chunk);
}

void Route::stopExpecting(const Chunk& chunk) {
  link_.bulk.stopExpecting(chunk);
}

Error Route::issueTicket(Joined joined, std::string& ticket, Pending& pending) {
  return link_.surroundings.issueTicket(std::move(joined), ticket, pending);
}

channel::Host::Pending Route::join(transport::Context* transport, const std::string& address,
                                   const std::string& ticket, Joined joined) {
  return link_.surroundings.join(transport, address, ticket, std::move(joined));
}

}  // namespace tensorpipe::core
