#pragma once

#include <memory>
#include <unordered_map>

#include <tensorpipe/channel/rdma/lease.h>
#include <tensorpipe/channel/rdma/links.h>

namespace tensorpipe::channel::rdma {

// The receiver's device reads each chunk from the sender's memory straight into the receiver's.
// Registration is slow, so it runs on other threads while earlier chunks are read.
class Mover final : public Channel {
 public:
  Mover(Host& host, std::shared_ptr<Territory> territory)
      : host_(host), territory_(std::move(territory)), links_(host) {}

  std::string refusal(const Load& load) override;
  Pace pace(const Chunk& whole) override;
  void expose(const Chunk& chunk, Exposed exposed) override;
  void withdraw(const Chunk& chunk, std::function<void()> done) override;
  void pull(const Chunk& chunk, std::string_view locator, Done done) override;
  void abandon(const Chunk& chunk) override { links_.abandonReading(chunk); }
  Error onNote(std::string_view bytes) override { return links_.onNote(bytes); }
  void report(PipeInfo& info) const override;

 private:
  using Leased = std::function<void(std::shared_ptr<Lease>)>;

  // Calls one of the two.
  void lease(const Chunk& chunk, Lease::Use use, Leased leased, Done failed);
  void bindWindows(const Chunk& chunk, Link& link, const std::shared_ptr<Lease>& lease, Done done);
  void read(const Chunk& chunk, Link& link, const Lease& lease, const std::vector<Segment>& source,
            Done done);
  // Ends the lease, then calls `then`, never in this call.
  void release(const std::shared_ptr<Lease>& lease, const std::function<void()>& then);

  Host& host_;
  const std::shared_ptr<Territory> territory_;
  Links links_;
  std::unordered_map<const Chunk*, std::shared_ptr<Lease>> exposed_;
  uint64_t readBytes_ = 0;
  uint64_t registrations_ = 0;
};

}  // namespace tensorpipe::channel::rdma
