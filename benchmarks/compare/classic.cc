// Times the classic API. The same source is built against this project and against upstream.

#include <deque>
#include <map>

#include "roles.h"

namespace compare {
namespace {

namespace tp = tensorpipe;

constexpr size_t kFanInSenders = 64;
constexpr size_t kIdlePipes = 500;

// Declared after the roles that use it, so that their callbacks have fired when they go.
class Endpoint {
 public:
  explicit Endpoint(const Case& c) : tcp_(c.tcp) {
    context_.registerTransport(0, "uv", tp::transport::uv::create());
    context_.registerChannel(0, "basic", tp::channel::basic::create());
#ifdef COMPARE_CUDA
    context_.registerChannel(1, "cuda_basic",
                             tp::channel::cuda_basic::create(tp::channel::basic::create()));
    if (!tcp_) context_.registerChannel(30, "cuda_ipc", tp::channel::cuda_ipc::create());
#endif
    if (tcp_) return;
    context_.registerTransport(10, "shm", tp::transport::shm::create());
    if (c.has("without-cma")) return;
    context_.registerChannel(10, "cma", tp::channel::cma::create());
    if (c.has("one-process")) context_.registerChannel(20, "xth", tp::channel::xth::create());
  }

  void invite(const Line& client) {
    if (!listener_) listener_ = context_.listen({tcp_ ? "uv://127.0.0.1:0" : "shm://"});
    client.send(listener_->url(tcp_ ? "uv" : "shm"));
  }

  std::shared_ptr<tp::Pipe> accept() {
    const auto accepted = std::make_shared<std::promise<std::shared_ptr<tp::Pipe>>>();
    listener_->accept([accepted](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
      check(error);
      accepted->set_value(std::move(pipe));
    });
    return accepted->get_future().get();
  }

  std::shared_ptr<tp::Pipe> connect(const std::string& url) {
    return context_.connect(url);
  }

 private:
  bool tcp_;
  tp::Context context_;
  std::shared_ptr<tp::Listener> listener_;
};

// Pipes that have carried a message each way, and wait for another.
std::vector<std::shared_ptr<tp::Pipe>> idlePipes(
    const Case& c, const std::function<std::shared_ptr<tp::Pipe>()>& open) {
  std::vector<std::shared_ptr<tp::Pipe>> pipes(c.has("idle-pipes") ? kIdlePipes : 0);
  for (auto& pipe : pipes) {
    pipe = open();
    std::promise<void> heard;
    pipe->write({}, check);
    pipe->readDescriptor([&](const tp::Error& error, const tp::Descriptor&) {
      check(error);
      pipe->read({}, check);
      pipe->readDescriptor([](const tp::Error&, const tp::Descriptor&) {});
      heard.set_value();
    });
    heard.get_future().wait();
  }
  return pipes;
}

// Stops a stream once it has run for long enough.
std::function<bool()> timed(const Case& c) {
  return [meter = Meter::forStream(c), untimed = c.shape.window()]() mutable {
    if (untimed > 0) {
      untimed--;
    } else {
      meter.tick();
    }
    return meter.enough();
  };
}

// One message there and back at a time.
void echo(const Case& c) {
  runSides(
      c, 1,
      [&](const std::vector<Line>& clients) {
        Receiver echoer(c, 1, nullptr);
        Endpoint endpoint(c);
        endpoint.invite(clients[0]);
        const auto idle = idlePipes(c, [&] { return endpoint.accept(); });
        echoer.start(endpoint.accept());
        echoer.wait();
        clients[0].barrier();
      },
      [&](const Line& server) {
        Pinger pinger(c);
        Endpoint endpoint(c);
        const std::string url = server.receive();
        const auto idle = idlePipes(c, [&] { return endpoint.connect(url); });
        pinger.start(endpoint.connect(url));
        pinger.wait();
        report(pinger.oneWayTime());
        server.barrier();
      });
}

// Streams from `senders` processes into one, with `window` messages in flight from each.
void streams(const Case& c, size_t senders, size_t window) {
  runSides(
      c, senders,
      [&](const std::vector<Line>& clients) {
        Meter meter = Meter::forStream(c);
        std::deque<Receiver> receivers;
        while (receivers.size() < senders) receivers.emplace_back(c, window, &meter);
        Endpoint endpoint(c);
        // One at a time: upstream gives up on a full backlog.
        for (size_t index = 0; index < senders; index++) {
          endpoint.invite(clients[index]);
          receivers[index].start(endpoint.accept());
        }
        for (const Line& client : clients) client.send("go");
        for (Receiver& receiver : receivers) receiver.wait();
        report(meter.meanGap());
        for (const Line& client : clients) client.barrier();
      },
      [&](const Line& server) {
        Streamer streamer(c, window, timed(c));
        Endpoint endpoint(c);
        const auto pipe = endpoint.connect(server.receive());
        server.receive();
        streamer.start(pipe);
        streamer.wait();
        server.barrier();
      });
}

// Streams both ways on one pipe. The time is for one message of either direction.
void duplex(const Case& c) {
  const auto side = [&](const Line& peer, bool listens) {
    Meter meter = Meter::forStream(c);
    Receiver receiver(c, c.shape.window(), &meter);
    Streamer streamer(c, c.shape.window(), timed(c));
    Endpoint endpoint(c);
    if (listens) endpoint.invite(peer);
    const auto pipe = listens ? endpoint.accept() : endpoint.connect(peer.receive());
    receiver.start(pipe);
    streamer.start(pipe);
    receiver.wait();
    streamer.wait();
    if (listens) {
      report(1 / (1 / meter.meanGap() + 1 / std::stod(peer.receive())));
    } else {
      peer.send(std::to_string(meter.meanGap() * 1e9) + "e-9");
    }
    peer.barrier();
  };
  runSides(
      c, 1, [&](const std::vector<Line>& clients) { side(clients[0], true); },
      [&](const Line& server) { side(server, false); });
}

// An 8-byte echo, while another pipe of the same two contexts streams the case's messages.
void besideBulk(const Case& bulk) {
  Case small = bulk;
  small.shape = Shape::parse("1x8");
  runSides(
      bulk, 1,
      [&](const std::vector<Line>& clients) {
        Meter unused(0);
        Receiver sink(bulk, 2, &unused);
        Receiver echoer(small, 1, nullptr);
        Endpoint endpoint(bulk);
        endpoint.invite(clients[0]);
        sink.start(endpoint.accept());
        echoer.start(endpoint.accept());
        echoer.wait();
        sink.wait();
        clients[0].barrier();
      },
      [&](const Line& server) {
        std::atomic<bool> stop = false;
        std::promise<void> flowing;
        Streamer streamer(bulk, 2, [&, sent = uint64_t{0}]() mutable {
          if (++sent == 2 * kCheckedMessages) flowing.set_value();
          return stop.load();
        });
        Pinger pinger(small);
        Endpoint endpoint(bulk);
        const std::string url = server.receive();
        streamer.start(endpoint.connect(url));
        flowing.get_future().wait();
        pinger.start(endpoint.connect(url));
        pinger.wait();
        stop = true;
        streamer.wait();
        report(pinger.oneWayTime());
        server.barrier();
      });
}

// From connect until a first message has arrived and been acknowledged over the side line.
void connecting(const Case& c) {
  constexpr size_t kPipes = 50;
  runSides(
      c, 1,
      [&](const std::vector<Line>& clients) {
        std::deque<Receiver> receivers;
        Meter meter(0);
        Endpoint endpoint(c);
        endpoint.invite(clients[0]);
        for (size_t index = 0; index < kPipes; index++) {
          Receiver& receiver = receivers.emplace_back(c, 1, &meter);
          receiver.start(endpoint.accept());
          receiver.wait();
          clients[0].send("received");
        }
        report(meter.medianGap());
        clients[0].barrier();
      },
      [&](const Line& server) {
        std::deque<Streamer> senders;
        Endpoint endpoint(c);
        const std::string url = server.receive();
        for (size_t index = 0; index < kPipes; index++) {
          senders.emplace_back(c, 1, [] { return true; }).start(endpoint.connect(url));
          server.receive();
          senders.back().wait();
        }
        server.barrier();
      });
}

}  // namespace
}  // namespace compare

int main(int argc, char** argv) {
  using namespace compare;
  const Case c = Case::parse(argc, argv);
  const size_t window = c.shape.window();
  const std::map<std::string, std::function<void()>> modes{
      {"echo", [&] { echo(c); }},
      {"stream", [&] { streams(c, 1, window); }},
      {"fan-in", [&] { streams(c, kFanInSenders, std::max<size_t>(window / 16, 2)); }},
      {"duplex", [&] { duplex(c); }},
      {"beside", [&] { besideBulk(c); }},
      {"connect", [&] { connecting(c); }},
  };
  const auto mode = modes.find(c.mode);
  if (mode == modes.end()) fail("no such mode: " + c.mode);
  mode->second();
}
