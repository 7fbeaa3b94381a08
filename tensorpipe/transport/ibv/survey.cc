#include <tensorpipe/transport/ibv/survey.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include <tensorpipe/common/log.h>
#include <tensorpipe/transport/ibv/queue_pair.h>

namespace tensorpipe::transport::ibv {
namespace {

uint32_t megabitsOf(const ibv_port_attr& port) {
  // Each field has one bit set.
  constexpr std::array<uint32_t, 9> kLanes = {1, 4, 8, 12, 2, 1, 1, 1, 1};
  constexpr std::array<uint32_t, 9> kLaneMegabits = {2'500,  5'000,  10'000,  10'000, 14'000,
                                                     25'000, 50'000, 100'000, 200'000};
  return kLanes[std::countr_zero(port.active_width)] *
         kLaneMegabits[std::countr_zero(port.active_speed)];
}

class Search {
 public:
  explicit Search(const Settings& settings) : settings_(settings) {}

  Error run(std::vector<Port>& ports) {
    std::vector<std::string> names;
    if (Error error = Nic::list(names)) return error;
    if (names.empty()) return describe<IbvError>("there is no RDMA device");
    for (const auto& choice : settings_.choices) {
      const auto matches = [&](const auto& name) {
        return lowerCase(name) == lowerCase(choice.nic);
      };
      if (std::none_of(names.begin(), names.end(), matches)) {
        passOver(printable(choice.nic), "there is no such device");
      }
    }
    for (const std::string& name : names) {
      if (!settings_.allows(name)) {
        passOver(name, "it was not asked for");
      } else if (Error error = visitNic(name)) {
        passOver(name, error.what());
      }
    }
    if (found_.empty()) return describe<IbvError>("no RDMA port can be used", reasons_);
    std::stable_partition(found_.begin(), found_.end(),
                          [](const Port& port) { return port.address.routable(); });
    found_.resize(std::min(found_.size(), kMostPorts));
    ports = std::move(found_);
    return {};
  }

 private:
  void passOver(const std::string& what, const std::string& reason) {
    logDecision("ibv passes over ", what, ": ", reason);
    reasons_ += concat("; ", what, ": ", reason);
  }

  Error visitNic(const std::string& name) {
    std::shared_ptr<Domain> domain;
    if (Error error = Domain::create(name, domain)) return error;
    const Nic& nic = *domain->nic;
    if (nic.context->device->transport_type == IBV_TRANSPORT_IWARP) {
      return describe<IbvError>("it is iWARP, not InfiniBand or RoCE");
    }
    if (Error error = QueuePair().create(domain, QueuePair::Use::kReads, nullptr)) {
      return describe<IbvError>("it cannot make a reliable connection: ", error.what());
    }

    std::vector<ibv_port_attr> states(nic.limits.phys_port_cnt);

    for (size_t index = 0; index < states.size(); index++) {
      const int result = verbs().queryPort(nic.context.get(), index + 1, &states[index]);
      if (Error error = check("ibv_query_port", result)) return error;
    }
    // The kernel takes the size of the answer in 16 bits.
    std::vector<ibv_gid_entry> gids(UINT16_MAX / sizeof(ibv_gid_entry));
    const ssize_t count =
        verbs().queryGidTable(nic.context.get(), gids.data(), gids.size(), 0, sizeof gids[0]);
    if (count < 0) return verbsError("ibv_query_gid_table", static_cast<int>(-count));
    gids.resize(count);

    bool anyAllowed = false;
    for (int number = 1; number <= nic.limits.phys_port_cnt; number++) {
      if (!settings_.allows(name, number)) continue;
      anyAllowed = true;
      visitPort(name, number, states[number - 1], gids);
    }
    return anyAllowed ? Error() : describe<IbvError>("it has no such port");
  }

  void visitPort(const std::string& nic, uint8_t number, const ibv_port_attr& state,
                 const std::vector<ibv_gid_entry>& gids) {
    const std::string label = concat(nic, ":", int{number});
    if (state.state != IBV_PORT_ACTIVE) return passOver(label, "the port is down");
    const size_t before = found_.size();
    for (const ibv_gid_entry& entry : gids) {
      if (entry.port_num != number || entry.gid_index > UINT8_MAX) continue;
      if (settings_.gidIndex && *settings_.gidIndex != static_cast<int>(entry.gid_index)) continue;
      PortAddress address{.label = concat(label, " GID ", entry.gid_index),
                          .type = static_cast<uint8_t>(entry.gid_type),
                          .lid = state.lid,
                          .mtu = static_cast<uint8_t>(state.active_mtu),
                          .megabits = megabitsOf(state),
                          .largestMessage = state.max_msg_sz};
      std::memcpy(address.gid.data(), entry.gid.raw, address.gid.size());
      found_.push_back({nic, number, static_cast<uint8_t>(entry.gid_index), std::move(address),
                        settings_.traffic});
      // The GIDs of an InfiniBand port all lead the same way.
      if (entry.gid_type == IBV_GID_TYPE_IB) break;
    }
    if (found_.size() > before) return;
    passOver(label, settings_.gidIndex ? concat("it has no GID with index ", *settings_.gidIndex)
                                       : "it has no GID; give its interface an IP address");
  }

  const Settings& settings_;
  std::vector<Port> found_;
  std::string reasons_;
};

}  // namespace

Error Survey::ports(std::vector<Port>& ports) {
  if (settingsError_) return settingsError_;
  const std::lock_guard lock(mutex_);
  if (ports_.empty()) {
    if (Error error = Search(settings_).run(ports_)) return error;
  }
  ports = ports_;
  return {};
}

std::string Survey::problem() {
  std::vector<Port> found;
  const Error error = ports(found);
  return error ? error.what() : "";
}

void Survey::forget() {
  const std::lock_guard lock(mutex_);
  ports_.clear();
}

}  // namespace tensorpipe::transport::ibv
