#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include <tensorpipe/transport/connection.h>

namespace tensorpipe::channel::mpt {

enum class Direction : bool { kOut, kIn };

// Sends or receives a queue of stripes over one connection. The kernel's copying is most of the
// work, so a TCP lane does that on the copy pool. Once destroyed, it touches no stripe.
class Lane final : public loop::Poller {
 public:
  // Called when a stripe has ended or the lane has broken. It may destroy the lane.
  using Changed = std::function<void(const Error&)>;

  Lane(loop::Engine& engine, std::shared_ptr<transport::Connection> connection, Direction direction,
       Changed changed);
  ~Lane() override;

  void add(std::vector<iovec> stripe);

  // How many stripes have ended, counting what another thread has just done.
  uint64_t finished();

 private:
  // One read or write, shared with the thread that makes it.
  struct Step {
    void run();

    std::mutex mutex;
    transport::Connection* connection;
    Direction direction;
    std::vector<iovec> pieces;
    size_t moved = 0;
  };

  bool poll() override;
  Armed arm() override;
  void disarm() override;

  void collect();
  void dropEnded();
  bool report();

  const std::shared_ptr<transport::Connection> connection_;
  const Changed changed_;
  const bool poolable_;
  const std::shared_ptr<Step> step_;
  std::deque<std::vector<iovec>> stripes_;
  Cursor cursor_;
  uint64_t finished_ = 0;
  uint64_t reported_ = 0;
  // Whether the last step moved bytes. Only then is the next one worth a thread.
  bool flowing_ = false;
  bool onPool_ = false;
};

}  // namespace tensorpipe::channel::mpt
