#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <unordered_map>

#include <tensorpipe/common/chunk.h>

namespace tensorpipe::channel::xth {

// Memory that a sender lets other threads read, until it revokes that.
class Exposure {
 public:
  explicit Exposure(std::vector<iovec> pieces) : pieces_(std::move(pieces)) {}

  Pieces pieces() const { return pieces_; }

  // Calls `read` unless the memory was revoked. Returns whether it did.
  template <class Read>
  bool whileValid(Read read) {
    if (revoked_) return false;
    const std::shared_lock lock(readers_);
    if (revoked_) return false;
    read();
    return true;
  }

  // Waits for the reads in progress, which are a slice each.
  void revoke() {
    revoked_ = true;
    const std::lock_guard lock(readers_);
  }

 private:
  const std::vector<iovec> pieces_;
  std::atomic<bool> revoked_ = false;
  std::shared_mutex readers_;
};

// What one end of a pipe exposes. The other end finds it by a secret name, if it is in this
// process.
class Shelf {
 public:
  static Error create(std::shared_ptr<Shelf>& shelf);
  // Null if this process has none of that name.
  static std::shared_ptr<Shelf> named(const std::string& name);

  explicit Shelf(std::string name) : name_(std::move(name)) {}
  ~Shelf();

  const std::string& name() const { return name_; }

  void expose(const Chunk& chunk);
  void revoke(uint64_t id);
  // Null if it was revoked.
  std::shared_ptr<Exposure> find(uint64_t id);

 private:
  const std::string name_;
  std::mutex mutex_;
  std::unordered_map<uint64_t, std::shared_ptr<Exposure>> exposures_;
};

}  // namespace tensorpipe::channel::xth
