#include <tensorpipe/transport/uv/utility.h>

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/socket.h>
#include <tensorpipe/transport/uv/error.h>

namespace tensorpipe::transport::uv {
namespace {

using Found = std::tuple<Error, std::string>;

struct Interface {
  std::string name;
  os::SocketAddress address;

  // Lower is likelier to be reachable from other hosts.
  auto rank() const {
    const int byName = address.isLoopback()         ? 3
                       : name.starts_with("docker") ? 2
                       : name.starts_with("ib")     ? 0
                                                    : 1;
    return std::tuple(address.isLinkLocal(), byName, address.family() != AF_INET);
  }
};

// The best address of the running interfaces that `wanted` accepts.
template <class Wanted>
Found bestAddress(Wanted wanted, const std::string& otherwise) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return {systemError("listing the network interfaces"), ""};
  std::vector<Interface> found;
  for (const ifaddrs* entry = list; entry != nullptr; entry = entry->ifa_next) {
    Interface candidate{entry->ifa_name, os::SocketAddress::from(entry->ifa_addr)};
    const bool running = (entry->ifa_flags & IFF_UP) != 0 && (entry->ifa_flags & IFF_RUNNING) != 0;
    if (running && !candidate.address.host().empty() && wanted(candidate)) {
      found.push_back(std::move(candidate));
    }
  }
  freeifaddrs(list);
  if (found.empty()) return {makeError<NoAddrFoundError>(otherwise), ""};
  const auto best = std::min_element(
      found.begin(), found.end(), [](const auto& a, const auto& b) { return a.rank() < b.rank(); });
  return {Error(), best->address.host()};
}

bool canBind(const os::SocketAddress& address) {
  os::Fd socket;
  return !os::openSocket(address.family(), socket) &&
         bind(socket.get(), address.get(), address.length) == 0;
}

}  // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): the classic signature.
Found lookupAddrForIface(std::string iface) {
  return bestAddress([&](const Interface& candidate) { return candidate.name == trimmed(iface); },
                     concat("no running interface named ", printable(iface), " has an address"));
}

Found lookupAddrForHostname() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  if (gethostname(name.data(), HOST_NAME_MAX) != 0) return {systemError("gethostname"), ""};
  std::vector<os::SocketAddress> addresses;
  if (!os::resolve({name.data(), 0}, /*numericOnly=*/false, addresses)) {
    for (const os::SocketAddress& address : addresses) {
      if (!address.isLoopback() && !address.isLinkLocal() && canBind(address)) {
        return {Error(), address.host()};
      }
    }
  }
  return lookupAddrLikeNccl();
}

Found lookupAddrLikeNccl(optional<sa_family_t> familyFilter) {
  return bestAddress(
      [&](const Interface& candidate) {
        return !familyFilter || candidate.address.family() == *familyFilter;
      },
      "no running interface has an address of the wanted family");
}

}  // namespace tensorpipe::transport::uv
