#pragma once

#include <algorithm>
#include <deque>
#include <functional>
#include <memory>
#include <optional>

#include <tensorpipe/channel/rdma/territory.h>
#include <tensorpipe/transport/ibv/rendezvous.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::channel::rdma {

// A queue pair over which one side reads the other's memory, and the work that waits for it. It is
// not the pipe's own, so a read that fails or is given up does not fail the pipe.
class Link : public std::enable_shared_from_this<Link> {
 public:
  struct Job {
    const Chunk* chunk;
    size_t requests;
    // Posts `count` of its requests from the `first`.
    std::function<void(ibv::QueuePair& pair, size_t first, size_t count)> post;
    // It must not call into the link.
    Done done;
  };

  // Called once, before the jobs fail. It may drop the link.
  using Broken = std::function<void(const Error&, bool wasConnected)>;

  explicit Link(Broken broken) : broken_(std::move(broken)) {}

  // The reader calls. The other side passes the pipe's socket, and is the chooser.
  void connect(ibv::Rendezvous::Setup setup, std::optional<int> chooserSocket);
  void onMessage(std::string_view message);

  bool connected() const { return pair_ != nullptr; }
  // Only once connected.
  uint32_t largestMessage() const {
    return std::min(pair_->largestMessage(), tuning::kLongestRdmaRead);
  }

  // Calls back, with an error if the link breaks first.
  void whenConnected(const Chunk& chunk, Done done);
  // Only once connected. Jobs end in order.
  void run(Job job);

  // Only breaking the link stops requests that the device has been given.
  void abandon(const Chunk& chunk);
  void fail(const Error& error);

 private:
  struct Running : Job {
    size_t posted = 0;
    // The pair's count of requests after the last of this job.
    uint64_t end = 0;
  };

  void onMet(const Error& error, std::unique_ptr<ibv::QueuePair> pair);
  void advance();
  void postMore();

  const Broken broken_;
  std::optional<ibv::Rendezvous> rendezvous_;
  std::unique_ptr<ibv::QueuePair> pair_;
  Error error_;
  std::vector<std::pair<const Chunk*, Done>> waiting_;
  std::deque<Running> jobs_;
};

}  // namespace tensorpipe::channel::rdma
