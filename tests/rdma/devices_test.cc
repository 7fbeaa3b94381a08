// Devices, ports and links that differ from the usual.
#include <arpa/inet.h>

#include <cstring>
#include <thread>

#include <tests/rdma/bend.h>
#include <tests/rdma/guest.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

bool isNamed(const ibv_context* context, const std::string& name) {
  return context->device->name == name;
}

auto passedOverFor(const std::string& words) {
  return [words](const PipeInfo& info) {
    EXPECT_TRUE(mentions(info.passedOverTransports.at("ibv"), words));
  };
}

TEST(Devices, APipeDialledOverTcpMovesToIbv) {
  exchange(upgradePath(), "ibv", "rdma");
}

TEST(Devices, TheDefaultsFindALink) {
  Path path = upgradePath();
  path.registerBackends = [](Context& context) { registerIbv(context, ""); };
  exchange(path, "ibv", "rdma");
}

TEST(Devices, APeerWithoutADeviceKeepsThePipeOnTcp) {
  const auto loseKernelSupport = [] {
    bend(&Verbs::getDeviceList, [](auto, int*) -> ibv_device** {
      errno = ENOSYS;
      return nullptr;
    });
  };
  exchange(upgradePath(), "uv", "inline", {.beforeSecond = loseKernelSupport},
           passedOverFor("no RDMA device"));
}

TEST(Devices, OneWithoutReliableConnectionsIsPassedOver) {
  const auto becomeEfa = [] {
    bend(&Verbs::createQp, [](auto original, ibv_pd* domain, ibv_qp_init_attr* wanted) -> ibv_qp* {
      if (!isNamed(domain->context, "rxe0")) return original(domain, wanted);
      errno = EOPNOTSUPP;
      return nullptr;
    });
    EXPECT_TRUE(mentions(transport::ibv::create({.device = "rxe0"})->problem(),
                         "rxe0: it cannot make a reliable connection"));
  };
  exchange(upgradePath({.device = "rxe0, RXE1"}), "ibv", "rdma", onBothSides(becomeEfa));
}

TEST(Devices, TinyLimitsAreKept) {
  constexpr uint32_t kLargestMessage = 40'000;
  const auto shrink = [] {
    bendLimits([](const std::string&, ibv_device_attr& limits) {
      limits.max_qp_wr = 3;
      limits.max_cqe = 5;
      limits.max_srq = 0;
      limits.max_qp_rd_atom = limits.max_qp_init_rd_atom = 1;
      limits.max_mr_size = 300'000;
    });
    bend(&Verbs::queryPort, [](auto original, auto* context, auto number, ibv_port_attr* port) {
      const int result = original(context, number, port);
      port->max_msg_sz = kLargestMessage;
      port->active_mtu = IBV_MTU_2048;
      return result;
    });
    bend(&Verbs::createCq, [](auto original, auto* context, int size, auto... rest) {
      EXPECT_LE(size, 5);
      return original(context, size, rest...);
    });
    bend(&Verbs::createQp, [](auto original, ibv_pd* domain, ibv_qp_init_attr* wanted) -> ibv_qp* {
      EXPECT_LE(std::max(wanted->cap.max_send_wr, wanted->cap.max_recv_wr), 3U);
      errno = EINVAL;
      return wanted->cap.max_inline_data > 0 ? nullptr : original(domain, wanted);
    });
    bend(&Verbs::regMr, [](auto original, auto* domain, void* data, size_t length, int access) {
      errno = EINVAL;
      return length > 300'000 ? nullptr : original(domain, data, length, access);
    });
  };
  const auto keepToThePeersLimit = [] {
    bend(&Verbs::postSend, [](auto original, ibv_qp* pair, ibv_send_wr* first, auto** refused) {
      for (auto* work = first; work; work = work->next) {
        EXPECT_LE(work->sg_list->length, uint32_t{kLargestMessage});
      }
      return original(pair, first, refused);
    });
  };
  exchange(ibvPath(), "ibv", "rdma", {.beforeFirst = shrink, .beforeSecond = keepToThePeersLimit});
}

// The device seems to have two ports, and its real one is the second.
TEST(Devices, APortThatIsDownIsPassedOver) {
  const auto addDeadPort = [] {
    bendLimits([](const std::string&, ibv_device_attr& limits) { limits.phys_port_cnt = 2; });
    bend(&Verbs::queryPort, [](auto original, auto* context, uint8_t number, ibv_port_attr* port) {
      const int result = original(context, 1, port);
      if (number == 1) port->state = IBV_PORT_DOWN;
      return result;
    });
    bend(&Verbs::queryGidTable, [](auto original, auto* context, auto* entries, auto... rest) {
      const ssize_t count = original(context, entries, rest...);
      for (ssize_t index = 0; index < count; index++) {
        (entries[count + index] = entries[index]).port_num = 2;
      }
      return 2 * count;
    });
    bend(&Verbs::modifyQp, [](auto original, ibv_qp* pair, ibv_qp_attr* wanted, int fields) {
      EXPECT_TRUE(!(fields & IBV_QP_PORT) || wanted->port_num == 2);
      ibv_qp_attr real = *wanted;
      real.port_num = real.ah_attr.port_num = 1;
      return original(pair, &real, fields);
    });
    EXPECT_TRUE(mentions(transport::ibv::create({.device = "rxe0:1"})->problem(),
                         "rxe0:1: the port is down"));
  };
  exchange(ibvPath(), "ibv", "rdma", onBothSides(addDeadPort));
}

// The usual table of a RoCE card: a link-local and an IPv4 address, each as v1 and as v2.
TEST(Devices, TheOnlyRoutableGidIsChosen) {
  const auto spreadGids = [] {
    bend(&Verbs::queryGidTable, [](auto original, auto* context, auto* entries, auto... rest) {
      EXPECT_EQ(original(context, entries, rest...), 2);
      for (const int index : {3, 2, 1, 0}) {
        entries[index] = entries[index / 2];
        entries[index].gid_index = index;
        entries[index].gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
      }
      return 4;
    });
    bend(&Verbs::modifyQp, [](auto original, ibv_qp* pair, ibv_qp_attr* wanted, int fields) {
      EXPECT_TRUE(!(fields & IBV_QP_AV) || wanted->ah_attr.grh.sgid_index == 3);
      ibv_qp_attr real = *wanted;
      real.ah_attr.grh.sgid_index = 1;
      return original(pair, &real, fields);
    });
  };
  exchange(ibvPath(), "ibv", "rdma", onBothSides(spreadGids));
}

TEST(Devices, TheNextPairIsTriedWhenTheBestDropsEverything) {
  const auto misdirectFirstTry = [] {
    bend(&Verbs::modifyQp,
         [done = false](auto original, auto* pair, auto* wanted, int fields) mutable {
           if ((fields & IBV_QP_DEST_QPN) && !std::exchange(done, true))
             wanted->dest_qp_num += 1000;
           return original(pair, wanted, fields);
         });
  };
  exchange(upgradePath({.device = "rxe0,rxe1"}), "ibv", "rdma",
           {.beforeSecond = misdirectFirstTry});
}

TEST(Devices, ALinkThatDropsEverythingLeavesThePipeOnTcp) {
  shell("tc qdisc add dev veth0 root netem loss 100%");
  exchange(upgradePath(), "uv", "inline", {}, passedOverFor("no RDMA link works"));
  shell("tc qdisc del dev veth0 root");
}

TEST(Devices, ALinkThatDiesFailsThePipeOnBothSides) {
  Path path = upgradePath({.timeout = 15});
  runSides(
      path,
      [](Side& side) {
        side.write(side.small());
        side.line.meet();
        shell("for end in veth0 veth1; do tc qdisc add dev $end root netem loss 100%; done");
        const Parcel parcel = side.filled(side.small());
        EXPECT_TRUE(mentions(side.startWrite(parcel).wait().what(), "retry counter exceeded"));
      },
      [](Side& side) {
        side.read(side.small());
        side.line.meet();
        EXPECT_ERROR(side.startReadDescriptor(), PeerLostError);
      });
  shell("for end in veth0 veth1; do tc qdisc del dev $end root; done");
}

TEST(Devices, OptionsReachTheQueuePair) {
  const auto inspect = [] {
    setenv("TP_IBV_TRAFFIC_CLASS", " 0x6A ", 1);
    setenv("TP_IBV_TIMEOUT", "5", 1);
    bend(&Verbs::modifyQp, [](auto original, ibv_qp* pair, ibv_qp_attr* wanted, int fields) {
      EXPECT_TRUE(!(fields & IBV_QP_AV) || wanted->ah_attr.grh.traffic_class == 106);
      EXPECT_TRUE(!(fields & IBV_QP_AV) || wanted->ah_attr.sl == 3);
      EXPECT_TRUE(!(fields & IBV_QP_TIMEOUT) || wanted->timeout == 19);
      return original(pair, wanted, fields);
    });
    EXPECT_TRUE(
        mentions(transport::ibv::create({.gidIndex = 7})->problem(), "no GID with index 7"));
    EXPECT_TRUE(mentions(transport::ibv::create({.device = "mlx5_9"})->problem(),
                         "mlx5_9: there is no such device"));
  };
  exchange(upgradePath({.gidIndex = 1, .serviceLevel = 3, .timeout = 19}), "ibv", "rdma",
           onBothSides(inspect));
}

TEST(Devices, IdlePipesSleepAndCostOneDescriptorEach) {
  static std::atomic<size_t> polls{0};
  const auto countPolls = [] {
    bend(&Verbs::pollCq, [](auto original, auto... arguments) {
      polls++;
      return original(arguments...);
    });
  };
  const auto body = [](Side& side) {
    const auto use = [](const Side& one) {
      one.listener ? one.read(one.small()) : one.write(one.small());
    };
    use(side);
    side.line.meet();
    const size_t before = openDescriptors().size();
    std::vector<Side> more;
    for (int count = 0; count < 8; count++) use(more.emplace_back(side.another()));
    waitUntil("polling stops", [] {
      const size_t seen = polls;
      std::this_thread::sleep_for(500ms);
      return polls == seen;
    });
    EXPECT_LE(openDescriptors().size(), before + more.size());
    side.line.meet();
  };
  runSides(ibvPath(), body, body, onBothSides(countPolls));
}

}  // namespace
}  // namespace tensorpipe::test
