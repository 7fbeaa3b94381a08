// A test as two sides of one pipe, each in its own process.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include <tests/support/completion.h>
#include <tests/support/line.h>
#include <tests/support/path.h>
#include <tests/support/process.h>

namespace tensorpipe::test {

// The entry of `info` for a route. It gives up if there is none.
PipeInfo::Route routeOf(const PipeInfo& info, const std::string& name);

struct Side {
  const Path& path;
  const Line& line;
  pid_t peerPid = 0;
  std::shared_ptr<Context> context;
  // Null on the side that dialled.
  std::shared_ptr<Listener> listener;
  std::shared_ptr<Pipe> pipe;
  // What was listened on, or dialled.
  std::string url;

  Shape small() const { return {.tensors = {100, 3000}, .payloads = {10}}; }
  Shape large() const { return {.tensors = {path.largeBytes, 8}, .payloads = {10}}; }
  Shape huge() const { return {.tensors = {path.hugeBytes}}; }

  Parcel filled(const Shape& shape, uint64_t seed = 0) const {
    return Parcel::filled(shape, seed, *path.source);
  }
  Parcel blank(const Shape& shape, uint64_t seed = 0) const {
    return Parcel::blank(shape, seed, *path.target);
  }

  // One call of the callback API each.
  Completion startWrite(const Parcel& parcel) const;
  Completion startReadDescriptor() const;
  Completion startRead(const Parcel& parcel) const;

  // One whole message, through callbacks or blocking calls. They give up after an error, and the
  // receiving ones check every byte.
  void write(const Shape& shape, uint64_t seed = 0) const;
  void read(const Shape& shape, uint64_t seed = 0) const;
  void send(const Shape& shape, uint64_t seed = 0) const;
  void recv(const Shape& shape, uint64_t seed = 0) const;

  // Another pipe between the same two contexts. Both sides call it.
  Side another() const;
};

using Body = std::function<void(Side&)>;

struct Terms {
  Limits limits;
  std::string key;
  // These run in each side's process before it makes its context.
  std::function<void()> beforeFirst;
  std::function<void()> beforeSecond;
  // The dialling side's body starts without waiting for the other to accept.
  bool early = false;
  // Either process may die of SIGKILL.
  bool kills = false;
};

// Connects two contexts over `path`, and runs a body on each. A side whose body has returned keeps
// its pipe open until the other's has too.
void runSides(const Path& path, const Body& first, const Body& second, const Terms& terms = {});

// Runs two bodies in two processes, with only a line between them.
using LineBody = std::function<void(const Line&)>;
void runProcesses(const LineBody& first, const LineBody& second, bool kills = false);

}  // namespace tensorpipe::test
