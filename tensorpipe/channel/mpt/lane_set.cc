#include <tensorpipe/channel/mpt/lane_set.h>

#include <sys/resource.h>

#include <atomic>

#include <tensorpipe/os/socket.h>

namespace tensorpipe::channel::mpt {
namespace {

// A firewall may swallow lanes while the pipe itself works.
constexpr std::chrono::seconds kOpeningTime{5};

// Lanes are a luxury: all of a process's together take at most this part of its descriptors.
constexpr size_t kDescriptorsPerLane = 8;
constinit std::atomic<size_t> lanesInProcess{0};

bool descriptorsSuffice() {
  rlimit descriptors{};
  return getrlimit(RLIMIT_NOFILE, &descriptors) == 0 &&
         lanesInProcess <= descriptors.rlim_cur / kDescriptorsPerLane;
}

// A lane that listens on every interface is reached at the host that the pipe reached.
std::string reachable(const std::string& address, int pipeSocket) {
  os::HostAndPort lane;
  const std::string host = os::SocketAddress::remoteOf(pipeSocket).host();
  if (host.empty() || os::HostAndPort::parse(address, lane) || !lane.isWildcard()) return address;
  return os::HostAndPort{host, lane.port}.toString();
}

}  // namespace

LaneSet::LaneSet(Host& host, const Transports& transports, Direction direction, uint64_t id,
                 size_t lanes, Lane::Changed changed)
    : host_(host),
      transports_(transports),
      direction_(direction),
      id_(id),
      wanted_(lanes),
      changed_(std::move(changed)),
      numbers_(lanes) {
  lanesInProcess += wanted_;
}

LaneSet::~LaneSet() {
  lanesInProcess -= wanted_;
}

Error LaneSet::open() {
  if (!descriptorsSuffice()) {
    return describe<RouteError>("other pipes' lanes have used up their share of ulimit -n");
  }
  if (direction_ == Direction::kOut) {
    tell({.kind = Note::Kind::kOpen, .lanes = static_cast<uint32_t>(wanted_)});
  }
  deadline_.start(host_.engine(), kOpeningTime, [this] {
    onLaneChanged(describe<RouteError>("the lanes did not open in ", kOpeningTime.count(), " s"));
  });
  if (host_.endpoint() == Endpoint::kConnect) return {};

  Note invitation{.kind = Note::Kind::kInvite};
  if (Error error = host_.issueTicket(std::bind_front(&LaneSet::onJoined, this), invitation.text,
                                      pending_.emplace_back())) {
    return error;
  }
  for (const auto& listener : transports_.listeners) {
    if (invitation.addresses.size() < wanted_) invitation.addresses.push_back(listener->addr());
  }
  tell(std::move(invitation));
  return {};
}

Error LaneSet::onNote(const Note& note) {
  if (note.kind == Note::Kind::kInvite && pending_.empty()) {
    dial(note);
    return {};
  }
  if (note.kind != Note::Kind::kReady || direction_ != Direction::kOut || receiverReady_) {
    return describe<ProtocolError>("the peer's mpt channel sent a note out of turn");
  }
  receiverReady_ = true;
  numberLanes();
  return {};
}

void LaneSet::tell(Note note) {
  note.fromSender = direction_ == Direction::kOut;
  note.set = id_;
  host_.note(wire::encode(note));
}

void LaneSet::dial(const Note& invitation) {
  const auto& contexts = transports_.contexts;
  const auto& addresses = invitation.addresses;
  for (size_t lane = 0; lane < wanted_; lane++) {
    transport::Context* context = nullptr;
    std::string address;
    if (!contexts.empty() && !addresses.empty()) {
      const size_t choice = lane % std::min(contexts.size(), addresses.size());
      context = contexts[choice].get();
      address = reachable(addresses[choice], host_.connection().socket());
    }
    pending_.push_back(
        host_.join(context, address, invitation.text, std::bind_front(&LaneSet::onJoined, this)));
  }
}

void LaneSet::onJoined(const Error& error, std::shared_ptr<transport::Connection> connection) {
  if (error) return onLaneChanged(error);
  if (lanes_.size() == wanted_) return;
  lanes_.push_back(std::make_unique<Lane>(host_.engine(), std::move(connection), direction_,
                                          std::bind_front(&LaneSet::onLaneChanged, this)));
  numberLanes();
}

void LaneSet::numberLanes() {
  const bool out = direction_ == Direction::kOut;
  if (lanes_.size() < wanted_ || (out && !receiverReady_)) return;
  for (size_t lane = 0; lane < wanted_; lane++) {
    numbers_[lane] = static_cast<uint8_t>(lane);
    lanes_[lane]->add({pieceOf(&numbers_[lane], 1)});
  }
  if (out) return startFlowing();
  tell({.kind = Note::Kind::kReady});
}

void LaneSet::onLaneChanged(const Error& laneError) {
  Error error = laneError;
  if (!error && !flowing_) {
    const auto numbered = [](const auto& lane) { return lane->finished() > 0; };
    if (!std::all_of(lanes_.begin(), lanes_.end(), numbered)) return;
    error = sortLanes();
    if (!error) startFlowing();
  }
  const Lane::Changed changed = changed_;
  changed(error);
}

Error LaneSet::sortLanes() {
  std::vector<std::unique_ptr<Lane>> sorted(wanted_);
  for (size_t lane = 0; lane < wanted_; lane++) {
    const size_t number = numbers_[lane];
    if (number >= wanted_ || sorted[number]) {
      return describe<ProtocolError>("the peer numbered its lanes wrongly");
    }
    sorted[number] = std::move(lanes_[lane]);
  }
  lanes_ = std::move(sorted);
  return {};
}

void LaneSet::startFlowing() {
  flowing_ = true;
  deadline_.cancel();
  for (const Chunk* chunk : std::exchange(waiting_, {})) stripe(*chunk);
}

void LaneSet::add(const Chunk& chunk) {
  added_++;
  if (flowing_) return stripe(chunk);
  waiting_.push_back(&chunk);
}

void LaneSet::stripe(const Chunk& chunk) {
  const size_t share = (chunk.length + wanted_ - 1) / wanted_;
  Cursor cursor(chunk.pieces);
  for (const auto& lane : lanes_) {
    std::vector<iovec> pieces;
    cursor.take(share, pieces);
    lane->add(std::move(pieces));
  }
}

uint64_t LaneSet::finished() {
  if (!flowing_) return 0;
  uint64_t stripes = added_ + 1;
  for (const auto& lane : lanes_) stripes = std::min(stripes, lane->finished());
  // The first stripe was the lane's number, which a sender may not have written yet.
  return std::max<uint64_t>(stripes, 1) - 1;
}

}  // namespace tensorpipe::channel::mpt
