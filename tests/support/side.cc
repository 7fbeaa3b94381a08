#include <tests/support/side.h>

#include <unistd.h>

#include <thread>

namespace tensorpipe::test {
namespace {

std::shared_ptr<Pipe> acceptOrDial(const Side& side) {
  if (!side.listener) return side.context->connect(side.url, PipeOptions().remoteName("listener"));
  const Completion accepted;
  side.listener->accept(accepted);
  return accepted.takePipe();
}

void runSide(const Path& path, const Terms& terms, const Line& line, bool listens,
             const Body& body) {
  Side side{path, line};
  side.context = std::make_shared<Context>(
      ContextOptions().name(listens ? "listener" : "dialler").key(terms.key).limits(terms.limits));
  path.registerBackends(*side.context);
  line.say(std::to_string(getpid()));
  side.peerPid = std::stoi(line.hear());
  if (listens) {
    side.listener = side.context->listen({path.url});
    side.url = side.listener->url();
    line.say(side.url);
  } else {
    side.url = line.hear();
  }
  side.pipe = acceptOrDial(side);
  setDiagnosis([&] { return side.pipe ? side.pipe->info().toString() : "the pipe is gone"; });
  if (!terms.early) {
    // Until then a pipe does not know its transport, and may put more in a message's own frame.
    REQUIRE_OK(side.pipe->awaitEstablished(patience()));
    line.meet();
  }

  body(side);

  line.fallSilent();
  line.awaitSilence();
  setDiagnosis(nullptr);
}

}  // namespace

PipeInfo::Route routeOf(const PipeInfo& info, const std::string& name) {
  for (const PipeInfo::Route& route : info.routes) {
    if (route.name == name) return route;
  }
  giveUp("the pipe has no route " + name);
}

Completion Side::startWrite(const Parcel& parcel) const {
  Completion written;
  pipe->write(parcel.message(), written);
  return written;
}

Completion Side::startReadDescriptor() const {
  Completion described;
  pipe->readDescriptor(described);
  return described;
}

Completion Side::startRead(const Parcel& parcel) const {
  Completion filled;
  pipe->read(parcel.allocation(), filled);
  return filled;
}

void Side::write(const Shape& shape, uint64_t seed) const {
  const Parcel parcel = filled(shape, seed);
  REQUIRE_OK(startWrite(parcel));
  // The buffers are ours again, and the reader must not see this.
  parcel.scribble();
}

void Side::read(const Shape& shape, uint64_t seed) const {
  const Parcel parcel = blank(shape, seed);
  const auto described = parcel.isDescribedBy(startReadDescriptor().descriptor());
  if (!described) giveUp(described.message());
  REQUIRE_OK(startRead(parcel));
  EXPECT_TRUE(parcel.isIntact());
}

void Side::send(const Shape& shape, uint64_t seed) const {
  const Parcel parcel = filled(shape, seed);
  REQUIRE_OK(pipe->send(parcel.message(), patience()));
  parcel.scribble();
}

void Side::recv(const Shape& shape, uint64_t seed) const {
  Parcel parcel = blank(shape, seed);
  const std::string metadata = std::exchange(parcel.message().metadata, "");
  REQUIRE_OK(pipe->recvInto(parcel.message(), patience()));
  EXPECT_TRUE(parcel.message().metadata == metadata) << "in message " << seed;
  EXPECT_TRUE(parcel.isIntact());
}

Side Side::another() const {
  Side side = *this;
  side.pipe = acceptOrDial(side);
  line.meet();
  return side;
}

void runProcesses(const LineBody& first, const LineBody& second, bool kills) {
  auto lines = Line::makePair();
  Process one([&] {
    lines.second.close();
    first(lines.first);
  });
  lines.first.close();
  Process two([&] { second(lines.second); });
  lines.second.close();
  if (kills) {
    one.allowKill();
    two.allowKill();
  }
}

void runSides(const Path& path, const Body& first, const Body& second, const Terms& terms) {
  const auto runFirst = [&](const Line& line) {
    if (terms.beforeFirst) terms.beforeFirst();
    runSide(path, terms, line, path.firstListens, first);
  };
  const auto runSecond = [&](const Line& line) {
    if (terms.beforeSecond) terms.beforeSecond();
    runSide(path, terms, line, !path.firstListens, second);
  };
  if (!path.oneProcess) return runProcesses(runFirst, runSecond, terms.kills);
  runInProcess([&] {
    const auto lines = Line::makePair();
    const std::jthread other([&] { runSecond(lines.second); });
    runFirst(lines.first);
  });
}

}  // namespace tensorpipe::test
