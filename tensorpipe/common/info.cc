#include <tensorpipe/common/info.h>

#include <tensorpipe/common/text.h>

namespace tensorpipe {

std::string PipeInfo::toString() const {
  std::ostringstream text;
  text << "pipe to \"" << printable(remoteName) << "\": " << state << "\n";
  if (!transport.empty()) text << "  transport " << transport << "\n";
  for (const auto& [name, reason] : passedOverTransports) {
    text << "    not " << name << ": " << reason << "\n";
  }
  text << "  messages: " << messagesSent << " sent, " << messagesReceived << " received\n";
  for (const Route& route : routes) {
    text << "  route " << route.name << ": sent " << route.sent.bytes << " B in "
         << route.sent.buffers << " buffers, received " << route.received.bytes << " B in "
         << route.received.buffers << " buffers\n";
    if (!route.passedOver.empty()) text << "    passed over: " << route.passedOver << "\n";
  }
  for (const auto& [name, value] : counters) text << "  " << name << ": " << value << "\n";
  for (const std::string& line : pending) text << "  pending: " << line << "\n";
  return std::move(text).str();
}

}  // namespace tensorpipe
