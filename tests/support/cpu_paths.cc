#include <tests/support/path.h>

#include <tests/support/process.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

constexpr const char* kTcpUrl = "uv://127.0.0.1";

using MakeChannel = std::shared_ptr<channel::Context> (*)();

std::shared_ptr<channel::Context> makeThreeLanes() {
  return makeMpt(3);
}

Path tcpPath(const std::string& route, MakeChannel makeChannel) {
  return {.name = "uv_" + route,
          .registerBackends =
              [=](Context& context) {
                context.registerTransport(0, "uv", transport::uv::create());
                context.registerChannel(0, route, makeChannel());
              },
          .url = kTcpUrl,
          .transport = "uv",
          .route = route};
}

#if TENSORPIPE_HAS_SHM_TRANSPORT
Path shmPath(const std::string& route, MakeChannel makeChannel) {
  return {.name = "shm_" + route,
          .registerBackends =
              [=](Context& context) {
                context.registerTransport(0, "uv", transport::uv::create());
                context.registerTransport(1, "shm", transport::shm::create());
                context.registerChannel(0, route, makeChannel());
              },
          .url = "shm://",
          .transport = "shm",
          .route = route};
}
#endif

}  // namespace

std::shared_ptr<channel::Context> makeMpt(int lanes) {
  std::vector<std::shared_ptr<transport::Context>> contexts;
  std::vector<std::shared_ptr<transport::Listener>> listeners;
  for (int lane = 0; lane < lanes; lane++) {
    contexts.push_back(transport::uv::create());
    listeners.push_back(contexts.back()->listen("127.0.0.1"));
  }
  return channel::mpt::createForced(contexts, listeners);
}

std::vector<Path> cpuPaths() {
  std::vector<Path> paths{tcpPath("basic", channel::basic::createForced),
                          tcpPath("mpt", makeThreeLanes), tcpPath("xth", channel::xth::create)};
#if TENSORPIPE_HAS_CMA_CHANNEL
  paths.push_back(tcpPath("cma", channel::cma::createForced));
#endif
#if TENSORPIPE_HAS_SHM_TRANSPORT
  paths.push_back(shmPath("basic", channel::basic::createForced));
  paths.push_back(shmPath("xth", channel::xth::create));
  paths.push_back(shmPath("mpt", makeThreeLanes));
  // This one is dialled over TCP, and has to move.
  paths.back().url = kTcpUrl;
#if TENSORPIPE_HAS_CMA_CHANNEL
  paths.push_back(shmPath("cma", channel::cma::createForced));
#endif
#endif
  for (Path& path : paths) {
    if (kSanitized) path.effort = 0.3;
    path.oneProcess = path.route == "xth";
    // Each transport and each channel is written to from both of its ends.
    path.firstListens = (path.transport == "uv") == (path.route == "mpt" || path.route == "cma");
  }
  return paths;
}

Path cpuPath(const std::string& name) {
  for (const Path& path : cpuPaths()) {
    if (path.name == name) return path;
  }
  return {.name = name,
          .registerBackends = [=](Context&) { skipBecause("this build has no " + name); }};
}

}  // namespace tensorpipe::test
