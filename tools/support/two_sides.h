// Runs the two ends of a pipe: in two processes, in two threads, or one on each of two hosts.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::tools {

struct Meeting {
  // Be only the server, or only the client. With neither, the program starts its own server.
  std::string listen;
  std::string connect;
  // Where its own server listens, and whether that is a thread rather than a process.
  std::string host = "127.0.0.1";
  bool oneProcess = false;
  // The client's transport, and the channels of both sides. See makeContextWith.
  std::string transport;
  std::vector<std::string> channels;
};

// Each side gets an established pipe. What its own server throws is thrown here. This may fork, so
// the process must have no thread or GPU context yet.
void runTwoSides(const Meeting& meeting, const std::function<void(Pipe&)>& serve,
                 const std::function<void(Pipe&)>& client);

// Messages that are only metadata. receiveNote throws what a peer that failed has said.
void sendNote(Pipe& pipe, const std::string& text = {});
std::string receiveNote(Pipe& pipe);

}  // namespace tensorpipe::tools
