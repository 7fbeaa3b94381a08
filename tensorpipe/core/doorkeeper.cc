#include <tensorpipe/core/doorkeeper.h>

#include <sys/eventfd.h>

#include <tensorpipe/common/log.h>
#include <tensorpipe/os/socket.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::core {

namespace {

using namespace std::chrono_literals;

constexpr size_t kAcceptsPerTurn = 16;
constexpr auto kAcceptPause = 20ms;
// How long a connection keeps its place when others are waiting for one.
constexpr auto kSilentGrace = 250ms;
constexpr auto kStalledGrace = 2s;

os::Fd openSpare() {
  return os::Fd::open([] { return eventfd(0, EFD_CLOEXEC); });
}

os::Fd acceptOn(const transport::Listener& listener) {
  return os::Fd::open(
      [&] { return accept4(listener.socket(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
}

}  // namespace

Error Doorkeeper::open(std::shared_ptr<transport::Listener> listener, const Transport* transport,
                       Reception* reception) {
  if (std::ranges::count(doors_, listener, &Door::listener) > 0) return {};
  Door& door = doors_.emplace_back();
  door.listener = std::move(listener);
  door.transport = transport ? transport->name : "";
  door.priority = transport ? transport->priority : 0;
  door.reception = reception;
  if (Error error =
          door.watcher.open(engine_, door.listener->socket(), [this, &door] { accept(door); })) {
    doors_.pop_back();
    return error;
  }
  door.watcher.watch(/*readable=*/true, /*writable=*/false);
  if (!spare_) spare_ = openSpare();
  return {};
}

void Doorkeeper::close(const Reception& reception) {
  visits_.remove_if([&](const Visit& visit) { return visit.reception() == &reception; });
  doors_.remove_if([&](const Door& door) { return door.reception == &reception; });
}

void Doorkeeper::closeAll() {
  visits_.clear();
  doors_.clear();
  ticketDoors_.clear();
  spare_.reset();
}

void Doorkeeper::accept(Door& door) {
  for (size_t count = 0; count < kAcceptsPerTurn; count++) {
    if (!makeRoom(/*mayEvict=*/count == 0)) return count == 0 ? pause(door) : void();
    os::Fd socket = acceptOn(*door.listener);
    if (socket) {
      visits_.emplace_back(*this, door.listener->wrap(std::move(socket)), door.transport,
                           door.priority, door.reception);
    } else if (errno == EAGAIN || count > 0) {
      // Only the first try is known to have a client behind it.
      return;
    } else if (errno == EMFILE || errno == ENFILE) {
      if (!evict(0s, kStalledGrace)) turnAway(door);
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      return pause(door);
    }
  }
}

bool Doorkeeper::makeRoom(bool mayEvict) {
  const auto isPending = [](const Visit& visit) {
    return visit.stage() != Visit::Stage::kWelcomed;
  };
  if (visits_.size() < limits_.pendingHandshakes) return true;
  if (static_cast<size_t>(std::ranges::count_if(visits_, isPending)) < limits_.pendingHandshakes)
    return true;
  return mayEvict && evict(kSilentGrace, kStalledGrace);
}

bool Doorkeeper::evict(loop::Clock::duration silentFor, loop::Clock::duration stalledFor) {
  const auto now = loop::Clock::now();
  const auto victim = std::ranges::find_if(visits_, [&](const Visit& visit) {
    return visit.stage() == Visit::Stage::kStranger &&
           now - visit.arrivedAt() >= (visit.silent() ? silentFor : stalledFor);
  });
  if (victim == visits_.end()) return false;
  logDecision("a connection that is slow to shake hands is dropped, to make room");
  visits_.erase(victim);
  return true;
}

void Doorkeeper::turnAway(Door& door) {
  logDecision("a client is turned away: this process is out of descriptors");
  spare_.reset();
  if (!acceptOn(*door.listener)) pause(door);
  spare_ = openSpare();
}

void Doorkeeper::pause(Door& door) {
  door.watcher.watch(/*readable=*/false, /*writable=*/false);
  door.pause.start(engine_, kAcceptPause, [&door] { door.watcher.watch(true, false); });
}

Error Doorkeeper::issue(Pass pass, std::shared_ptr<Pass>& issued) {
  if (Error error = os::randomBytes(kTicketBytes, pass.ticket)) return error;
  issued.reset(new Pass(std::move(pass)), [this](Pass* expired) {
    passes_.erase(expired->ticket);
    delete expired;
  });
  passes_.emplace(issued->ticket, issued);
  return {};
}

std::shared_ptr<Pass> Doorkeeper::findPass(const std::string& ticket) const {
  const auto entry = passes_.find(ticket);
  return entry == passes_.end() ? nullptr : entry->second.lock();
}

Error Doorkeeper::addressFor(const Reception& reception, const Transport& transport, int socket,
                             std::string& address) {
  const std::string host = os::SocketAddress::localOf(socket).host();
  for (const Door& door : doors_) {
    if (door.reception != &reception || door.transport != transport.name) continue;
    address = door.listener->addr();
    os::HostAndPort bound;
    if (!os::SocketAddress::localOf(door.listener->socket()).host().empty() && !host.empty() &&
        !os::HostAndPort::parse(address, bound) && bound.isWildcard()) {
      address = os::HostAndPort{host, bound.port}.toString();
    }
    return {};
  }
  return ticketDoor(transport, host, address);
}

Error Doorkeeper::addressForLanes(const Transport& tcp, int socket, std::string& address) {
  const auto portOf = [](int bound) {
    os::HostAndPort local;
    return os::HostAndPort::parse(os::SocketAddress::localOf(bound).toString(), local) ? 0
                                                                                       : local.port;
  };
  const std::string host = os::SocketAddress::localOf(socket).host();
  const auto isItsDoor = [&, port = portOf(socket)](const Door& door) {
    return portOf(door.listener->socket()) == port;
  };
  if (host.empty() || std::ranges::any_of(doors_, isItsDoor)) return {};
  return ticketDoor(tcp, host, address);
}

Error Doorkeeper::ticketDoor(const Transport& transport, const std::string& host,
                             std::string& address) {
  const std::pair wanted(transport.name, transport.context->addressBeside(host));
  if (!ticketDoors_.contains(wanted)) {
    std::shared_ptr<transport::Listener> listener;
    try {
      listener = transport.context->listen(wanted.second);
    } catch (const std::exception& failure) {
      return makeError<RouteError>(failure.what());
    }
    if (Error error = open(listener, &transport, nullptr)) return error;
    ticketDoors_.emplace(wanted, listener->addr());
  }
  address = ticketDoors_.at(wanted);
  return {};
}

void Doorkeeper::admitWaiting(const Reception& reception) {
  for (auto next = visits_.begin(); next != visits_.end();) {
    Visit& visit = *next++;
    if (visit.reception() != &reception || visit.stage() != Visit::Stage::kWaiting) continue;
    if (!hasRoom(reception)) return;
    visit.welcome();
  }
}

bool Doorkeeper::hasRoom(const Reception& reception) const {
  size_t taken = reception.unaccepted();
  if (taken + visits_.size() < limits_.unacceptedPipes) return true;
  for (const Visit& visit : visits_)
    taken += visit.reception() == &reception && visit.holdsPlace() ? 1 : 0;
  return taken < limits_.unacceptedPipes;
}

void Doorkeeper::dismiss(const Visit& visit) {
  const Reception* freed = visit.holdsPlace() ? visit.reception() : nullptr;
  visits_.erase(std::ranges::find_if(visits_, [&](const Visit& each) { return &each == &visit; }));
  if (freed) admitWaiting(*freed);
}

}  // namespace tensorpipe::core
