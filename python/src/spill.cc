#include "spill.h"

#include "send.h"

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

void Spill::startBackground() {
  if (doorbell_ != nullptr) return;
  doorbell_ = futuresHelper("background_doorbell")().cast<std::shared_ptr<Doorbell>>();
}

void Spill::pressSoon(std::weak_ptr<Send> send) {
  startBackground();
  demands_.push_back({Deadline(tuning::kSendPatience), std::move(send)});
  // For any later one, the thread is already due to wake.
  if (demands_.size() == 1) doorbell_->ring({});
}

std::optional<double> Spill::tend() {
  bool due = pressed() && nextStir_.passed();
  while (!demands_.empty() && demands_.front().patience.passed()) {
    const std::shared_ptr<Send> send = demands_.front().send.lock();
    demands_.pop_front();
    if (send != nullptr && send->pressIfDemanded()) due = true;
  }
  if (due) stir();

  if (demands_.empty() && !pressed()) return std::nullopt;
  const Deadline& next = demands_.empty() ? nextStir_ : demands_.front().patience;
  return std::chrono::duration<double, std::milli>(next.slice(tuning::kStirInterval)).count();
}

void Spill::press() {
  if (pressure_++ > 0) return;
  for (const auto& inbox : inboxes()) inbox->watch(doorbell_);
}

void Spill::relax() {
  if (--pressure_ > 0) return;
  for (const auto& inbox : inboxes()) inbox->unwatch(doorbell_);
}

void Spill::stir() {
  nextStir_ = Deadline(tuning::kStirInterval);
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
