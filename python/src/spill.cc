#include "spill.h"

namespace tensorpipe::python {

Spill& Spill::get() {
  static Spill* spill = nullptr;
  static unsigned generation = 0;
  if (spill == nullptr || generation != os::forkGeneration()) {
    spill = new Spill;
    generation = os::forkGeneration();
  }
  return *spill;
}

size_t& Spill::limit() {
  static size_t bytes = tuning::kDefaultSpillBytes;
  return bytes;
}

void Spill::add(const std::shared_ptr<Source>& inbox) {
  inboxes_[inbox.get()] = inbox;
  if (!pressed()) return;
  inbox->watch(doorbell_);
  inbox->advance();
}

void Spill::remove(Source& inbox, size_t spilledBytes) {
  inboxes_.erase(&inbox);
  bytes_ -= spilledBytes;
}

void Spill::press() {
  if (doorbell_ == nullptr) {
    doorbell_ = futuresHelper("background_doorbell")().cast<std::shared_ptr<Doorbell>>();
  }
  if (pressure_++ > 0) return;
  for (const auto& inbox : inboxes()) inbox->watch(doorbell_);
}

void Spill::relax() {
  if (--pressure_ > 0) return;
  for (const auto& inbox : inboxes()) inbox->unwatch(doorbell_);
}

void Spill::stir() {
  for (const auto& inbox : inboxes()) inbox->advance();
}

void Spill::raiseFull() {
  raise(PyExc_BufferError,
        concat("messages with other tags are in the way, and the spill of ", limit(),
               " bytes is full: receive those first, or raise it with configure(spill_bytes=...)"));
}

std::vector<std::shared_ptr<Source>> Spill::inboxes() const {
  std::vector<std::shared_ptr<Source>> alive;
  for (const auto& [address, weak] : inboxes_) {
    if (auto inbox = weak.lock()) alive.push_back(std::move(inbox));
  }
  return alive;
}

}  // namespace tensorpipe::python
