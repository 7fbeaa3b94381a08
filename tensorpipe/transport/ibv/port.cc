#include <tensorpipe/transport/ibv/port.h>

#include <infiniband/verbs.h>
#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <tuple>

namespace tensorpipe::transport::ibv {
namespace {

constexpr Gid kIpv4Prefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
constexpr size_t kIpv4Offset = 12;

bool isIpv4(const Gid& gid) {
  return std::equal(gid.begin(), gid.begin() + kIpv4Offset, kIpv4Prefix.begin());
}

// A RoCE GID is the IP address of its interface.
Gid gidOf(const os::SocketAddress& host) {
  Gid gid{};
  if (host.family() == AF_INET) {
    gid = kIpv4Prefix;
    std::memcpy(&gid[kIpv4Offset], &reinterpret_cast<const sockaddr_in*>(host.get())->sin_addr, 4);
  } else if (host.family() == AF_INET6) {
    std::memcpy(gid.data(), &reinterpret_cast<const sockaddr_in6*>(host.get())->sin6_addr, 16);
  }
  return gid;
}

// How likely the two are to be on one subnet, or to be one and the same.
int commonBits(const PortAddress& ours, const PortAddress& theirs) {
  if (ours.gid == theirs.gid) return 128;
  // The second half of an InfiniBand GID is a serial number.
  const size_t bytes = ours.type == IBV_GID_TYPE_IB ? 8 : 16;
  int bits = 0;
  for (size_t index = 0; index < bytes && bits == static_cast<int>(8 * index); index++) {
    bits += std::countl_zero(static_cast<uint8_t>(ours.gid[index] ^ theirs.gid[index]));
  }
  return bits;
}

}  // namespace

bool PortAddress::routable() const {
  const bool linkLocal = isIpv4(gid) ? gid[kIpv4Offset] == 169 && gid[kIpv4Offset + 1] == 254
                                     : gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80;
  return type == IBV_GID_TYPE_IB || (type == IBV_GID_TYPE_ROCE_V2 && !linkLocal);
}

std::vector<PortPair> rankPairs(std::span<const Port> ours, std::span<const PortAddress> theirs,
                                const os::SocketAddress& ourHost,
                                const os::SocketAddress& theirHost) {
  std::vector<PortPair> pairs;
  for (size_t our = 0; our < ours.size(); our++) {
    for (size_t their = 0; their < theirs.size(); their++) {
      const PortAddress& a = ours[our].address;
      const PortAddress& b = theirs[their];
      if (a.type == b.type && isIpv4(a.gid) == isIpv4(b.gid) && a.routable() == b.routable()) {
        pairs.push_back({our, their});
      }
    }
  }

  const auto carriesTcp = [&, ourGid = gidOf(ourHost), theirGid = gidOf(theirHost)](PortPair pair) {
    return ours[pair.ours].address.gid == ourGid && theirs[pair.theirs].gid == theirGid;
  };
  const auto merit = [&](PortPair pair) {
    const PortAddress& a = ours[pair.ours].address;
    const PortAddress& b = theirs[pair.theirs];
    // Hosts of one cluster are cabled alike, so ports of the same name tend to share a switch.
    return std::tuple(a.routable(), a.type != IBV_GID_TYPE_ROCE_V1,
                      std::min(a.megabits, b.megabits), a.type == IBV_GID_TYPE_IB, carriesTcp(pair),
                      commonBits(a, b), a.label == b.label);
  };
  std::stable_sort(pairs.begin(), pairs.end(),
                   [&](PortPair a, PortPair b) { return merit(a) > merit(b); });

  // A faster fabric may not join these two hosts at all. The known path is then tried next.
  const auto known = std::find_if(pairs.begin(), pairs.end(), carriesTcp);
  if (known != pairs.end() && known != pairs.begin()) {
    std::rotate(pairs.begin() + 1, known, known + 1);
  }
  return pairs;
}

}  // namespace tensorpipe::transport::ibv
