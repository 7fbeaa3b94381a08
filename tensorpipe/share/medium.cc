#include <tensorpipe/share/medium.h>

#include <atomic>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::share {
namespace {

// A list that only grows needs no lock, which a fork could leave held.
struct Known {
  std::string deviceType;
  std::unique_ptr<Medium> medium;
  const Known* next;
};

std::atomic<const Known*> newest{nullptr};

}  // namespace

void addMedium(const std::string& deviceType, std::unique_ptr<Medium> medium) {
  auto* known = new Known{deviceType, std::move(medium), newest.load()};
  while (!newest.compare_exchange_weak(known->next, known)) {
  }
}

Error findMedium(const std::string& deviceType, Medium*& medium) {
  if (deviceType == "cpu") {
    medium = &hostMedium();
    return {};
  }
  for (const Known* known = newest.load(); known != nullptr; known = known->next) {
    if (known->deviceType != deviceType) continue;
    medium = known->medium.get();
    return {};
  }
  return describe<LogicError>("there is no shareable memory of the device type '",
                              printable(deviceType),
                              "': a GPU needs tensorpipe_cuda.h or tensorpipe_hip.h");
}

}  // namespace tensorpipe::share
