#include <tests/rdma/guest.h>

#include <atomic>
#include <cstdlib>

#include <tensorpipe/transport/ibv/nic.h>
#include <tensorpipe/transport/ibv/tuning.h>
#include <tests/contract/contract.h>
#include <tests/support/shared.h>

namespace tensorpipe::test {
namespace {

const Shared<std::atomic<unsigned>> turns;

// It also loads the drivers once, for every process that is forked later.
class NeedsDevices final : public testing::Environment {
  void SetUp() override {
    std::vector<std::string> names;
    EXPECT_OK(transport::ibv::Nic::list(names));
    ASSERT_EQ(names, (std::vector<std::string>{"rxe0", "rxe1"})) << "use scripts/softroce-run";
  }
};
[[maybe_unused]] const auto* const environment =
    testing::AddGlobalTestEnvironment(new NeedsDevices);

void registerWith(Context& context, std::shared_ptr<transport::Context> ibv) {
  context.registerTransport(0, "uv", transport::uv::create());
  context.registerTransport(1, "ibv", std::move(ibv));
  context.registerChannel(0, "basic", channel::basic::create());
}

}  // namespace

std::string nextDevice() {
  return "rxe" + std::to_string((*turns)++ % 2);
}

void registerIbv(Context& context, const std::string& device) {
  const auto ibv = transport::ibv::create({.device = device});
  if (!ibv->isViable()) giveUp(ibv->problem());
  registerWith(context, ibv);
}

Path ibvPath() {
  return {.name = "ibv_rdma",
          .registerBackends = [](Context& context) { registerIbv(context, nextDevice()); },
          .url = "ibv://127.0.0.1",
          .transport = "ibv",
          .route = "rdma",
          .largeBytes = tuning::kIbvInlineMessageBytes + 17,
          .hugeBytes = 6 * kMiB + 1,
          .effort = 0.15};
}

Path upgradePath(const transport::ibv::Options& options) {
  Path path = ibvPath();
  path.url = "uv://127.0.0.1";
  path.registerBackends = [options](Context& context) {
    transport::ibv::Options chosen = options;
    if (chosen.device.empty()) chosen.device = nextDevice();
    registerWith(context, transport::ibv::create(chosen));
  };
  return path;
}

void exchange(const Path& path, const std::string& transport, const std::string& route,
              const Terms& terms, const std::function<void(const PipeInfo&)>& check) {
  const auto body = [&](bool leads) {
    return [&, leads](Side& side) {
      for (const Shape& shape : {side.small(), side.large()}) {
        if (leads) side.write(shape);
        side.read(shape);
        if (!leads) side.write(shape);
      }
      const PipeInfo info = side.pipe->info();
      SCOPED_TRACE(info.toString());
      EXPECT_EQ(info.transport, transport);
      EXPECT_GE(routeOf(info, route).received.bytes, path.largeBytes);
      if (check) check(info);
      side.line.meet();
    };
  };
  runSides(path, body(true), body(false), terms);
}

Terms onBothSides(const std::function<void()>& setUp) {
  return {.beforeFirst = setUp, .beforeSecond = setUp};
}

void shell(const std::string& command) {
  ASSERT_EQ(std::system(command.c_str()), 0) << command;
}

INSTANTIATE_TEST_SUITE_P(Ibv, Contract, testing::Values(ibvPath()), pathName);

}  // namespace tensorpipe::test
