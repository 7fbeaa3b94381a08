// Choosing devices and ports, which needs no device.
#include <arpa/inet.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include <tensorpipe/channel/rdma/nic_pairing.h>
#include <tensorpipe/transport/ibv/settings.h>
#include <tensorpipe/transport/ibv/verbs.h>
#include <tests/support/side.h>

namespace tensorpipe::test {
namespace {

namespace fs = std::filesystem;
namespace ibv = transport::ibv;

TEST(IbvSettings, DevicesAreTakenAsPeopleTypeThem) {
  ibv::Settings settings;
  EXPECT_OK(ibv::Settings::from({.device = " MLX5_0 : 2, mlx5_1,"}, settings));
  EXPECT_TRUE(settings.allows("mlx5_0"));
  EXPECT_TRUE(settings.allows("mlx5_0", 2));
  EXPECT_FALSE(settings.allows("mlx5_0", 1));
  EXPECT_TRUE(settings.allows("mlx5_1", 1));
  EXPECT_FALSE(settings.allows("mlx5_10"));
}

TEST(IbvSettings, AnOptionOverridesTheEnvironment) {
  runInProcess([] {
    setenv("TP_IBV_DEVICE", "mlx5_3", 1);
    setenv("TP_IBV_GID_INDEX", "three", 1);
    EXPECT_TRUE(mentions(ibv::create()->problem(), "TP_IBV_GID_INDEX must be a number from 0"));
    ibv::Settings settings;
    EXPECT_OK(ibv::Settings::from({.gidIndex = 3}, settings));
    EXPECT_EQ(settings.gidIndex, 3);
    EXPECT_FALSE(settings.allows("mlx5_0"));
  });
}

TEST(IbvSettings, AMistakeIsTheTransportsProblem) {
  EXPECT_TRUE(mentions(ibv::create({.device = "mlx5_0:x"})->problem(), "not \"x\""));
  EXPECT_TRUE(mentions(ibv::create({.serviceLevel = 16})->problem(), "from 0 to 15"));
  EXPECT_TRUE(mentions(ibv::create({.timeout = 0})->problem(), "from 1 to 31"));
}

TEST(IbvWithoutADevice, APipeStaysOnTcpAndSaysWhy) {
  Path path = cpuPath("uv_basic");
  path.registerBackends = [tcp = path.registerBackends](Context& context) {
    const auto transport = ibv::create();
    if (transport->isViable()) skipBecause("this machine has an RDMA device");
    tcp(context);
    context.registerTransport(1, "ibv", transport);
  };
  const auto body = [](Side& side) {
    side.listener ? side.read(side.large()) : side.write(side.large());
    const PipeInfo info = side.pipe->info();
    EXPECT_EQ(info.transport, "uv");
    EXPECT_TRUE(mentions(info.passedOverTransports.at("ibv"), ibv::create()->problem()));
  };
  runSides(path, body, body);
}

TEST(IbvAddresses, AreFoundByInterface) {
  EXPECT_EQ(std::get<1>(ibv::lookupAddrForIface("lo")), "127.0.0.1");
  EXPECT_ERROR(std::get<0>(ibv::lookupAddrForIface("nothing0")), ibv::NoAddrFoundError, "nothing0");
}

ibv::PortAddress port(ibv_gid_type type, const char* gid, uint32_t gigabits = 100) {
  ibv::PortAddress address{
      .label = gid, .type = static_cast<uint8_t>(type), .megabits = 1000 * gigabits};
  EXPECT_EQ(inet_pton(AF_INET6, gid, address.gid.data()), 1);
  return address;
}

std::vector<ibv::PortPair> ranked(const std::vector<ibv::PortAddress>& ours,
                                  const std::vector<ibv::PortAddress>& theirs) {
  std::vector<ibv::Port> ports;
  for (const auto& address : ours) ports.push_back({.address = address});
  std::vector<os::SocketAddress> hosts;
  for (const char* host : {"192.0.2.1", "192.0.2.2"}) {
    std::vector<os::SocketAddress> found;
    EXPECT_OK(os::resolve({host}, true, found));
    hosts.push_back(found.at(0));
  }
  return ibv::rankPairs(ports, theirs, hosts[0], hosts[1]);
}

using Pairs = std::vector<ibv::PortPair>;
constexpr auto kIb = IBV_GID_TYPE_IB;
constexpr auto kV1 = IBV_GID_TYPE_ROCE_V1;
constexpr auto kV2 = IBV_GID_TYPE_ROCE_V2;

TEST(IbvPorts, RoutableRoceV2ComesFirstAndKindsAreNotMixed) {
  const std::vector table{port(kV1, "fe80::1"), port(kV2, "fe80::1"),
                          port(kV1, "::ffff:198.51.100.1"), port(kV2, "::ffff:198.51.100.1")};
  EXPECT_EQ(ranked(table, table), (Pairs{{3, 3}, {1, 1}, {0, 0}, {2, 2}}));
  EXPECT_EQ(ranked(table, {port(kIb, "fe80::2"), port(kV2, "2001:db8::2")}), Pairs{});
}

TEST(IbvPorts, RailsArePairedBySubnet) {
  const Pairs pairs = ranked({port(kV2, "::ffff:198.51.100.1"), port(kV2, "::ffff:203.0.113.1")},
                             {port(kV2, "::ffff:203.0.113.2"), port(kV2, "::ffff:198.51.100.2")});
  EXPECT_EQ(Pairs(pairs.begin(), pairs.begin() + 2), (Pairs{{0, 1}, {1, 0}}));
}

TEST(IbvPorts, TheFastestFabricComesFirstAndThePathOfTheSocketNext) {
  const Pairs pairs = ranked(
      {port(kV2, "::ffff:192.0.2.1", 25), port(kIb, "fe80::1", 200), port(kIb, "fe80::2", 400)},
      {port(kV2, "::ffff:192.0.2.2", 25), port(kIb, "fe80::3", 200), port(kIb, "fe80::4", 400)});
  EXPECT_EQ(Pairs(pairs.begin(), pairs.begin() + 2), (Pairs{{2, 2}, {0, 0}}));
}

// A made-up sysfs.
class NicPairing : public testing::Test {
 protected:
  ~NicPairing() override { fs::remove_all(root_); }

  void addGpu(const std::string& path, int node = 0) { addDevice(path, "0x2330", node); }

  void addNic(const std::string& name, const std::string& path, int node = 0) {
    const fs::path folder = root_ / "class/infiniband" / name;
    fs::create_directories(folder);
    if (!path.empty()) fs::create_symlink(addDevice(path, "0x1021", node), folder / "device");
    nics_.push_back(name);
  }

  std::string nearest(const std::string& busId) const {
    return channel::rdma::nearestNic(root_, busId, nics_);
  }

 private:
  fs::path addDevice(const std::string& path, const char* model, int node) {
    const fs::path folder = root_ / "devices" / path;
    fs::create_directories(folder);
    fs::create_directories(root_ / "bus/pci/devices");
    fs::create_symlink(folder, root_ / "bus/pci/devices" / folder.filename());
    std::ofstream(folder / "device") << model << "\n";
    std::ofstream(folder / "numa_node") << node << "\n";
    return folder;
  }

  const fs::path root_ = testing::TempDir() + "tp-sysfs-" + std::to_string(getpid());
  std::vector<std::string> nics_;
};

TEST_F(NicPairing, TheLongestSharedPathWinsWhateverTheCase) {
  addNic("rxe0", "");
  addNic("mlx5_0", "pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3c:00.0");
  addNic("mlx5_1", "pci0000:3a/0000:3a:00.0/0000:3b:01.0/0000:3e:00.0");
  addGpu("pci0000:3a/0000:3a:00.0/0000:3b:00.0/0000:3d:00.0");
  addGpu("pci0000:3a/0000:3a:00.0/0000:3b:01.0/0000:3f:00.0");
  EXPECT_EQ(nearest("0000:3D:00.0"), "mlx5_0");
  EXPECT_EQ(nearest("0000:3F:00.0"), "mlx5_1");
}

TEST_F(NicPairing, PathsAreComparedByWholeNames) {
  addNic("mlx5_0", "pci0000:80/0000:80:01.0/0000:81:00.0", 1);
  addNic("mlx5_1", "pci0000:10/0000:10:01.0/0000:11:00.0", 0);
  addGpu("pci0000:88/0000:88:01.0/0000:89:00.0", 0);
  EXPECT_EQ(nearest("0000:89:00.0"), "mlx5_1") << "only the NUMA node tells them apart";
}

TEST_F(NicPairing, GpusUnderOneSwitchTakeTurns) {
  const std::string hub = "pci0000:00/0000:00:01.0/";
  addNic("mlx5_0", hub + "0000:03:00.0");
  addNic("mlx5_1", hub + "0000:05:00.0");
  addGpu(hub + "0000:02:00.0");
  addGpu(hub + "0000:04:00.0");
  EXPECT_EQ(nearest("0000:02:00.0"), "mlx5_0");
  EXPECT_EQ(nearest("0000:04:00.0"), "mlx5_1");
}

TEST_F(NicPairing, AGpuThatSysfsDoesNotShowStillGetsOne) {
  addNic("rxe0", "");
  EXPECT_EQ(nearest("0000:02:00.0"), "rxe0");
}

}  // namespace
}  // namespace tensorpipe::test
