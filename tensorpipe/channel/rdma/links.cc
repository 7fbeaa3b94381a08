#include <tensorpipe/channel/rdma/links.h>

#include <tensorpipe/channel/rdma/kept.h>
#include <tensorpipe/wire/codec.h>

namespace tensorpipe::channel::rdma {
namespace {

// Both directions between two hosts of 16 GPUs.
constexpr size_t kMostLinks = 512;

}  // namespace

struct Links::Note {
  bool fromReader = false;
  int32_t source = 0;
  int32_t target = 0;
  uint64_t serial = 0;
  bool ends = false;
  // A message of the rendezvous, or why the link ends.
  std::string body;

  NOP_STRUCTURE(Note, fromReader, source, target, serial, ends, body);
};

Links::~Links() {
  links_.clear();
  for (const auto& [device, home] : homes_) dropKeptRegions(*home.domain);
}

Error Links::settle(int device, std::vector<ibv::Port> ports,
                    std::shared_ptr<ibv::Domain>& domain) {
  if (const auto home = homes_.find(device); home != homes_.end()) {
    domain = home->second.domain;
    return {};
  }
  if (Error error = ibv::Domain::create(ports.front().nic, domain)) return error;
  homes_[device] = {std::move(ports), domain};
  return {};
}

std::shared_ptr<Link> Links::reading(int source, int target) {
  const Key key{true, source, target};
  const auto known = links_.find(key);
  return known != links_.end() ? known->second.link : open(key, ++serials_);
}

std::string Links::refusal(int source, int target) const {
  const auto known = refusals_.find({true, source, target});
  if (known != refusals_.end()) return known->second;
  return links_.size() + refusals_.size() < kMostLinks ? "" : "the pipe has too many RDMA links";
}

std::shared_ptr<Link> Links::serving(int source) const {
  for (const auto& [key, entry] : links_) {
    if (!key.weRead && key.source == source && entry.link->connected()) return entry.link;
  }
  return nullptr;
}

void Links::abandonReading(const Chunk& chunk) {
  // A copy, because a link that breaks leaves the map.
  for (const auto& [key, entry] : std::map(links_)) {
    if (key.weRead) entry.link->abandon(chunk);
  }
}

std::shared_ptr<Link> Links::open(const Key& key, uint64_t serial) {
  auto link = std::make_shared<Link>([this, key, serial](const Error& error, bool wasConnected) {
    if (key.weRead && !wasConnected) refusals_[key] = error.what();
    send(key, serial, true, error.what());
    links_.erase(key);
  });
  links_[key] = {serial, link};
  const Home& home = homes_.at(key.weRead ? key.target : key.source);
  link->connect({host_.engine(), ibv::QueuePair::Use::kReads, home.ports, home.domain,
                 [this, key, serial](std::string_view body) { send(key, serial, false, body); }},
                key.weRead ? std::nullopt : std::optional(host_.connection().socket()));
  return link;
}

void Links::send(const Key& key, uint64_t serial, bool ends, std::string_view body) {
  host_.note(
      wire::encode(Note{key.weRead, key.source, key.target, serial, ends, std::string(body)}));
}

Error Links::onNote(std::string_view bytes) {
  Note note;
  if (!wire::decode(bytes, note)) return describe<ProtocolError>("an RDMA note is malformed");
  const Key key{!note.fromReader, note.source, note.target};
  const auto known = links_.find(key);
  if (known != links_.end()) {
    const auto [serial, link] = known->second;
    if (serial != note.serial) return {};
    if (note.ends) {
      link->fail(describe<ibv::IbvError>("the peer says: ", printable(note.body)));
    } else {
      link->onMessage(note.body);
    }
  } else if (note.fromReader && !note.ends) {
    if (!homes_.contains(note.source) || links_.size() >= kMostLinks) {
      return describe<ProtocolError>("the peer asks for an RDMA link that it cannot need");
    }
    open(key, note.serial)->onMessage(note.body);
  }
  return {};
}

}  // namespace tensorpipe::channel::rdma
