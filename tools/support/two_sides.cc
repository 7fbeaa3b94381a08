#include <tools/support/two_sides.h>

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <random>
#include <thread>

#include <tools/support/backends.h>
#include <tools/support/program.h>

namespace tensorpipe::tools {
namespace {

using Side = std::function<void(Pipe&)>;

// A note that starts with it tells why its sender gives up.
constexpr char kFailureMark = '!';
constexpr auto kFarewellTime = std::chrono::seconds(1);

void runSide(const Side& side, Pipe& pipe) {
  try {
    side(pipe);
  } catch (const std::exception& error) {
    static_cast<void>(pipe.send(Message{kFailureMark + std::string(error.what())}, kFarewellTime));
    throw;
  }
}

void serveOne(Listener& listener, const Side& serve) {
  std::shared_ptr<Pipe> pipe;
  listener.accept(pipe).check();
  sendNote(*pipe, program_invocation_short_name);
  runSide(serve, *pipe);
}

void runClient(const Meeting& meeting, const std::string& url, const Side& client) {
  const auto context = makeContextWith(meeting.transport, meeting.channels);
  const auto pipe = context->connect(url);
  receiveNote(*pipe);
  runSide(
      [&](Pipe& established) {
        requireTransport(established.info(), meeting.transport);
        client(established);
      },
      *pipe);
}

struct Server {
  explicit Server(const Meeting& meeting) : context(makeContextWith({}, meeting.channels)) {
    std::string url = meeting.listen.empty() ? meeting.host : meeting.listen;
    // Unlike makeContext's, a context of chosen channels would let anybody in.
    const char* const sharedKey = std::getenv("TP_AUTH_KEY");
    if (!meeting.channels.empty() && url.find('?') == url.npos && !(sharedKey && *sharedKey)) {
      std::random_device random;
      url += concat("?key=", std::hex, random(), random(), random(), random(), random());
    }
    listener = context->listen({url});
  }

  std::shared_ptr<Context> context;
  std::shared_ptr<Listener> listener;
};

// The client reports for both, as it hears of the server's failure.
void serveQuietly(Listener& listener, const Side& serve) {
  try {
    serveOne(listener, serve);
  } catch (const std::exception&) {
    listener.close();
  }
}

void runWithServerThread(const Meeting& meeting, const Side& serve, const Side& client) {
  const Server server(meeting);
  const std::jthread thread([&](const std::stop_token& stop) {
    const std::stop_callback stopWaiting(stop, [&] { server.listener->close(); });
    serveQuietly(*server.listener, serve);
  });
  runClient(meeting, server.listener->url(), client);
}

void runWithServerProcess(const Meeting& meeting, const Side& serve, const Side& client) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) fail("cannot start a second process: ", std::strerror(errno));
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    try {
      const Server server(meeting);
      dprintf(ends[1], "%s", server.listener->url().c_str());
      serveQuietly(*server.listener, serve);
    } catch (const std::exception& error) {
      dprintf(ends[1], "%c%s", kFailureMark, error.what());
    }
    std::exit(0);
  }

  close(ends[1]);
  std::array<char, PIPE_BUF> url{};
  const ssize_t length = read(ends[0], url.data(), url.size() - 1);
  close(ends[0]);
  try {
    if (length <= 0) fail("the second process did not start");
    if (url[0] == kFailureMark) fail(url.data() + 1);
    runClient(meeting, url.data(), client);
  } catch (...) {
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    throw;
  }
  int status = 0;
  if (waitpid(child, &status, 0) == child && status != 0) fail("the second process failed");
}

}  // namespace

void runTwoSides(const Meeting& meeting, const Side& serve, const Side& client) {
  if (!meeting.listen.empty()) {
    const Server server(meeting);
    std::printf("Waiting for: %s --connect '%s'\n", program_invocation_short_name,
                server.listener->url().c_str());
    std::fflush(stdout);
    serveOne(*server.listener, serve);
  } else if (!meeting.connect.empty()) {
    runClient(meeting, meeting.connect, client);
  } else if (meeting.oneProcess) {
    runWithServerThread(meeting, serve, client);
  } else {
    runWithServerProcess(meeting, serve, client);
  }
}

void sendNote(Pipe& pipe, const std::string& text) {
  pipe.send(Message{text}).check();
}

std::string receiveNote(Pipe& pipe) {
  Message note;
  pipe.recvInto(note).check();
  if (note.metadata.starts_with(kFailureMark)) {
    fail("the other side failed: ", inQuotes(note.metadata.substr(1)));
  }
  return note.metadata;
}

}  // namespace tensorpipe::tools
