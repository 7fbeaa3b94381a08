#include <tensorpipe/common/info.h>

#include <tensorpipe/common/text.h>

namespace tensorpipe {

namespace {

bool isUnused(const PipeInfo::Route& route) {
  return route.sent.buffers == 0 && route.received.buffers == 0;
}

}  // namespace

std::string PipeInfo::toString() const {
  std::ostringstream text;
  text << "pipe";
  if (!remoteName.empty()) text << " to \"" << printable(remoteName) << '"';
  text << ": " << state << "\n";
  if (!transport.empty()) text << "  transport " << transport << "\n";
  for (const auto& [name, reason] : passedOverTransports) {
    text << "    not " << name << ": " << reason << "\n";
  }
  text << "  messages: " << messagesSent << " sent, " << messagesReceived << " received\n";
  for (size_t index = 0; index < routes.size(); index++) {
    const Route& route = routes[index];
    text << "  route " << route.name;
    if (isUnused(route)) {
      // Unused routes with the same story share a line.
      while (index + 1 < routes.size() && isUnused(routes[index + 1]) &&
             routes[index + 1].passedOver == route.passedOver) {
        text << ", " << routes[++index].name;
      }
      text << ": unused\n";
    } else {
      text << ": sent " << route.sent.bytes << " B in " << route.sent.buffers
           << " buffers, received " << route.received.bytes << " B in " << route.received.buffers
           << " buffers\n";
    }
    if (!route.passedOver.empty()) text << "    passed over: " << route.passedOver << "\n";
  }
  for (const auto& [name, value] : counters) text << "  " << name << ": " << value << "\n";
  for (const std::string& line : pending) text << "  pending: " << line << "\n";
  return std::move(text).str();
}

}  // namespace tensorpipe
