#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include <tensorpipe/core/visit.h>
#include <tensorpipe/transport/listener.h>

namespace tensorpipe::core {

constexpr size_t kTicketBytes = 16;

// Accepts on all the listening sockets of a context, and bounds what strangers can take up.
// It belongs to the engine's holder.
class Doorkeeper {
 public:
  Doorkeeper(loop::Engine& engine, const Limits& limits) : engine_(engine), limits_(limits) {}

  // New pipes go to `reception`. With none, the socket serves only those who bring a ticket.
  Error open(std::shared_ptr<transport::Listener> listener, const Transport* transport,
             Reception* reception);
  // Closes its sockets, and drops its handshakes.
  void close(const Reception& reception);
  void closeAll();

  // The ticket is valid while the pass lives.
  Error issue(Pass pass, std::shared_ptr<Pass>& issued);
  std::shared_ptr<Pass> findPass(const std::string& ticket) const;

  // Where a peer that came over `socket` can reach `reception` by `transport`. If the reception
  // does not listen there, a socket for tickets is opened.
  Error addressFor(const Reception& reception, const Transport& transport, int socket,
                   std::string& address);

  // The same for further connections of the pipe on `socket`. The address stays empty while the
  // one that the pipe was dialled to is open, as that is known to be reachable.
  Error addressForLanes(const Transport& tcp, int socket, std::string& address);

  // Lets waiting clients in, as far as the reception has room.
  void admitWaiting(const Reception& reception);
  bool hasRoom(const Reception& reception) const;
  // Destroys it.
  void dismiss(const Visit& visit);

  loop::Engine& engine() const { return engine_; }
  const Limits& limits() const { return limits_; }

 private:
  struct Door {
    std::shared_ptr<transport::Listener> listener;
    // The transport's name and priority. A channel's socket has neither.
    std::string transport;
    int64_t priority;
    Reception* reception;
    loop::Watcher watcher;
    loop::Timer pause;
  };

  Error ticketDoor(const Transport& transport, const std::string& host, std::string& address);
  void accept(Door& door);
  bool makeRoom(bool mayEvict);
  bool evict(loop::Clock::duration silentFor, loop::Clock::duration stalledFor);
  void turnAway(Door& door);
  void pause(Door& door);

  loop::Engine& engine_;
  const Limits& limits_;
  std::list<Door> doors_;
  // By transport and the address that was asked for.
  std::map<std::pair<std::string, std::string>, std::string> ticketDoors_;
  std::unordered_map<std::string, std::weak_ptr<Pass>> passes_;
  // Oldest first.
  std::list<Visit> visits_;
  // Given up for a moment when descriptors run out, so that a client can be turned away.
  os::Fd spare_;
};

}  // namespace tensorpipe::core
