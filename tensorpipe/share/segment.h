#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <tensorpipe/share/medium.h>

namespace tensorpipe::share {

// One piece of shareable memory with one descriptor. Blocks are cut from it; peers map it whole.
class Segment {
 public:
  using Observer = std::function<void(uint64_t id)>;

  static Error create(Medium& medium, const Device& device, size_t size, std::shared_ptr<Segment>&);

  Segment(Medium& medium, Device device);
  ~Segment();

  // It is called when the segment is destroyed, on whichever thread does that, if it still exists.
  void observe(std::weak_ptr<const Observer> observer);

  // Never used twice in a process.
  uint64_t id() const { return id_; }
  Medium& medium() const { return medium_; }
  const Device& device() const { return device_; }
  const std::string& deviceIdentity() const { return deviceIdentity_; }
  bool onHost() const { return &medium_ == &hostMedium(); }
  const os::Fd& handle() const { return handle_; }
  Region& region() const { return *region_; }
  size_t offsetOf(const void* data) const {
    return static_cast<const char*>(data) - region_->data();
  }
  bool inherited() const { return generation_ != os::forkGeneration(); }

 private:
  const uint64_t id_;
  const unsigned generation_ = os::forkGeneration();
  Medium& medium_;
  const Device device_;
  std::string deviceIdentity_;
  os::Fd handle_;
  std::shared_ptr<Region> region_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<const Observer>> observers_;
};

}  // namespace tensorpipe::share
