#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/mpt/lane.h>
#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/transport/listener.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::channel::mpt {

constexpr size_t kMostLanes = 64;

// What the two ends of a lane set tell each other over the pipe.
struct Note {
  enum class Kind : uint8_t {
    // The sender wants `lanes` lanes.
    kOpen,
    // The listening side gives the ticket, as `text`, and the addresses to dial.
    kInvite,
    // The receiver holds every lane, so bytes on them no longer belong to their handshake.
    kReady,
    // The set is gone. `text` is the cause, unless nothing went wrong.
    kClose,
  };

  Kind kind{};
  bool fromSender = false;
  uint64_t set = 0;
  uint32_t lanes = 0;
  std::string text;
  std::vector<std::string> addresses;
  NOP_STRUCTURE(Note, kind, fromSender, set, lanes, text, addresses);
};

struct Transports {
  std::vector<std::shared_ptr<transport::Context>> contexts;
  std::vector<std::shared_ptr<transport::Listener>> listeners;
};

// The lanes of one direction of a pipe. Both ends add the same chunks in the same order, and each
// lane carries an equal stripe of every chunk. Once destroyed, it touches no chunk.
class LaneSet {
 public:
  // `changed` is called when a chunk may have ended or the set has broken, and may destroy the set.
  LaneSet(Host& host, const Transports& transports, Direction direction, uint64_t id, size_t lanes,
          Lane::Changed changed);
  ~LaneSet();

  Error open();
  // Takes kInvite and kReady.
  Error onNote(const Note& note);
  void tell(Note note);

  uint64_t id() const { return id_; }
  size_t lanes() const { return lanes_.size(); }

  // Chunks are numbered from zero, and may be added before the lanes are open.
  void add(const Chunk& chunk);
  uint64_t added() const { return added_; }
  uint64_t finished();

 private:
  void dial(const Note& invitation);
  void onJoined(const Error& error, std::shared_ptr<transport::Connection> connection);
  void onLaneChanged(const Error& error);
  void numberLanes();
  Error sortLanes();
  void startFlowing();
  void stripe(const Chunk& chunk);

  Host& host_;
  const Transports& transports_;
  const Direction direction_;
  const uint64_t id_;
  const size_t wanted_;
  const Lane::Changed changed_;
  std::vector<Host::Pending> pending_;
  loop::Timer deadline_;
  // The first byte on each lane is its number: the two ends see them join in different orders.
  std::vector<uint8_t> numbers_;
  std::vector<std::unique_ptr<Lane>> lanes_;
  std::vector<const Chunk*> waiting_;
  uint64_t added_ = 0;
  bool receiverReady_ = false;
  bool flowing_ = false;
};

}  // namespace tensorpipe::channel::mpt
