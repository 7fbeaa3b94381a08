#pragma once

#include <map>
#include <memory>
#include <string>

#include <tensorpipe/channel/rdma/link.h>

namespace tensorpipe::channel::rdma {

// The links of one pipe: one for each direction and pair of devices, made on first need by the
// side that reads. A device here is a GPU's index, or 0 for the host.
class Links {
 public:
  explicit Links(Host& host) : host_(host) {}
  ~Links();

  // The domain of one of our devices, which has these ports.
  Error settle(int device, std::vector<ibv::Port> ports, std::shared_ptr<ibv::Domain>& domain);

  // The link that reads from the peer's `source` to our `target`, which is settled.
  std::shared_ptr<Link> reading(int source, int target);
  // Why that link could not be made. It is not tried again.
  std::string refusal(int source, int target) const;
  // A connected link over which the peer reads from our `source`, or null.
  std::shared_ptr<Link> serving(int source) const;

  void abandonReading(const Chunk& chunk);
  Error onNote(std::string_view bytes);

 private:
  struct Note;

  struct Home {
    std::vector<ibv::Port> ports;
    std::shared_ptr<ibv::Domain> domain;
  };

  struct Key {
    bool weRead;
    int source;
    int target;

    auto operator<=>(const Key&) const = default;
  };

  struct Entry {
    // Tells the notes of a link from those of the one that it replaced.
    uint64_t serial;
    std::shared_ptr<Link> link;
  };

  std::shared_ptr<Link> open(const Key& key, uint64_t serial);
  void send(const Key& key, uint64_t serial, bool ends, std::string_view body);

  Host& host_;
  std::map<int, Home> homes_;
  std::map<Key, Entry> links_;
  std::map<Key, std::string> refusals_;
  uint64_t serials_ = 0;
};

}  // namespace tensorpipe::channel::rdma
