#include <tensorpipe/share/segment.h>

#include <atomic>

namespace tensorpipe::share {
namespace {

std::atomic<uint64_t> segmentsMade{0};

}  // namespace

Error Segment::create(Medium& medium, const Device& device, size_t size,
                      std::shared_ptr<Segment>& segment) {
  auto made = std::make_shared<Segment>(medium, device);
  if (Error error = medium.identify(device.index, made->deviceIdentity_)) return error;
  if (Error error = medium.create(device.index, size, made->handle_, made->region_)) return error;
  segment = std::move(made);
  return {};
}

Segment::Segment(Medium& medium, Device device)
    : id_(++segmentsMade), medium_(medium), device_(std::move(device)) {}

Segment::~Segment() {
  if (inherited()) return;
  for (const auto& weak : observers_) {
    if (const auto observer = weak.lock()) (*observer)(id_);
  }
}

void Segment::observe(std::weak_ptr<const Observer> observer) {
  const std::lock_guard lock(mutex_);
  std::erase_if(observers_, [](const auto& weak) { return weak.expired(); });
  observers_.push_back(std::move(observer));
}

}  // namespace tensorpipe::share
