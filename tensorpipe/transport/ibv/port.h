// Ports, and which two of them should talk.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <nop/structure.h>

#include <tensorpipe/os/socket.h>

namespace tensorpipe::transport::ibv {

using Gid = std::array<uint8_t, 16>;

// What a peer is told about one GID of a port.
struct PortAddress {
  // Such as "mlx5_0:1 GID 3", for messages.
  std::string label;
  // An ibv_gid_type: InfiniBand, RoCE v1 or RoCE v2.
  uint8_t type = 0;
  Gid gid{};
  uint16_t lid = 0;
  // An ibv_mtu.
  uint8_t mtu = 0;
  uint32_t megabits = 0;
  uint32_t largestMessage = 0;

  // Whether its packets can leave the local Ethernet segment, or it is InfiniBand.
  bool routable() const;

  NOP_STRUCTURE(PortAddress, label, type, gid, lid, mtu, megabits, largestMessage);
};

// How packets are sent.
struct Traffic {
  uint8_t trafficClass = 0;
  uint8_t serviceLevel = 0;
  uint8_t timeout = 0;
};

struct Port {
  std::string nic;
  uint8_t number = 0;
  uint8_t gidIndex = 0;
  PortAddress address;
  Traffic traffic;
};

constexpr size_t kMostPorts = 64;

struct PortPair {
  size_t ours;
  size_t theirs;

  bool operator==(const PortPair&) const = default;
};

// The pairs that could work, best first. The two addresses are those of a TCP connection between
// the hosts, which shows one path that does.
std::vector<PortPair> rankPairs(std::span<const Port> ours, std::span<const PortAddress> theirs,
                                const os::SocketAddress& ourHost,
                                const os::SocketAddress& theirHost);

}  // namespace tensorpipe::transport::ibv
