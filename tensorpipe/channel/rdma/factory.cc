#include <tensorpipe/channel/rdma/factory.h>

#include <tensorpipe/channel/rdma/kept.h>
#include <tensorpipe/channel/rdma/territory.h>
#include <tensorpipe/transport/ibv/connection.h>

namespace tensorpipe::channel::rdma {
namespace {

// Host memory goes over the port that the pipe itself has proven.
class HostTerritory final : public Territory {
 public:
  std::string kind() const override { return "rdma"; }

  std::string refusal(Host& host, const Load& load) override {
    return portOf(host) ? unlessHostToHost(load) : kNotOnIbv;
  }

  void prepare(Host& host, const Chunk& chunk, Ready ready) override {
    const ibv::Port* port = portOf(host);
    if (!port) return ready(makeError<RouteError>(kNotOnIbv), {});
    if (chunk.place.accelerator) return ready(describe<RouteError>("it moves only CPU memory"), {});
    ready({}, {*port});
  }

  Error pin(const Place& /*place*/, ibv::Region& region, unsigned access) override {
    return region.pin(access);
  }

 private:
  static constexpr const char* kNotOnIbv = "it needs the ibv transport, and this pipe uses another";

  static const ibv::Port* portOf(Host& host) {
    const auto* connection = dynamic_cast<const ibv::IbvConnection*>(&host.connection());
    return connection ? connection->port() : nullptr;
  }
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<HostTerritory>();
}

RegisteredMemory::RegisteredMemory(const void* data, size_t length)
    : entry_(promiseToKeep(data, length)) {}

}  // namespace tensorpipe::channel::rdma
