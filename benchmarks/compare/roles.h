// The parts that one end of a pipe can play, through the classic callback API.
#pragma once

#include <tensorpipe/tensorpipe.h>
#ifdef COMPARE_CUDA
#include <tensorpipe/tensorpipe_cuda.h>
#endif

#include <atomic>
#include <future>

#include "slot.h"

namespace compare {

inline void check(const tensorpipe::Error& error) {
  if (error) fail(error.what());
}

#ifdef COMPARE_CUDA
inline tensorpipe::CudaBuffer bufferAt(char* data) {
  return {data, device::stream()};
}
inline tensorpipe::Device targetDevice() {
  return {tensorpipe::kCudaDeviceType, 0};
}
#else
inline tensorpipe::CpuBuffer bufferAt(char* data) {
  return {data};
}
inline tensorpipe::Device targetDevice() {
  return {tensorpipe::kCpuDeviceType, 0};
}
#endif

// Once started, a role's state is touched by callbacks alone.
class Role {
 public:
  Role(const Case& c, size_t slots) : slots_(makeSlots(c, slots)), payloads_(c.has("payloads")) {}
  virtual ~Role() = default;

  void start(std::shared_ptr<tensorpipe::Pipe> pipe) {
    pipe_ = std::move(pipe);
    begin();
  }

  void wait() { done_.get_future().wait(); }

 protected:
  virtual void begin() = 0;
  void finish() { done_.set_value(); }

  template <class Then>
  void send(const Slot& slot, Then then) {
    tensorpipe::Message message;
    if (payloads_) {
      message.payloads.resize(slot.tensors());
    } else {
      message.tensors.resize(slot.tensors());
    }
    for (size_t index = 0; index < message.payloads.size(); index++) {
      message.payloads[index].data = slot.data(index);
      message.payloads[index].length = slot.size(index);
    }
    for (size_t index = 0; index < message.tensors.size(); index++) {
      message.tensors[index].buffer = bufferAt(slot.data(index));
      message.tensors[index].length = slot.size(index);
      message.tensors[index].targetDevice = target_;
    }
    pipe_->write(std::move(message), checked(then));
  }

  void sendLast(Slot& slot) {
    slot.stampLast();
    send(slot, [this] { finish(); });
  }

  template <class Then>
  void readInto(const Slot& slot, Then then) {
    tensorpipe::Allocation allocation;
    if (payloads_) {
      allocation.payloads.resize(slot.tensors());
    } else {
      allocation.tensors.resize(slot.tensors());
    }
    for (size_t index = 0; index < allocation.payloads.size(); index++) {
      allocation.payloads[index].data = slot.data(index);
    }
    for (size_t index = 0; index < allocation.tensors.size(); index++) {
      allocation.tensors[index].buffer = bufferAt(slot.data(index));
    }
    pipe_->read(std::move(allocation), checked(then));
  }

  template <class Then>
  static auto checked(Then then) {
    return [then](const tensorpipe::Error& error, const auto&... /*descriptor*/) {
      check(error);
      then();
    };
  }

  std::vector<Slot> slots_;
  std::shared_ptr<tensorpipe::Pipe> pipe_;

 private:
  const bool payloads_;
  const tensorpipe::Device target_ = targetDevice();
  std::promise<void> done_;
};

// Keeps a window of writes in flight until `stop` says so.
class Streamer final : public Role {
 public:
  Streamer(const Case& c, size_t window, std::function<bool()> stop)
      : Role(c, window), stop_(std::move(stop)) {}

 private:
  void begin() override {
    slots_[0].stamp(sent_++);
    send(slots_[0], [this] {
      for (Slot& slot : slots_) sendFrom(slot);
    });
  }

  void sendFrom(Slot& slot) {
    if (stopped_) return;
    stopped_ = stop_();
    if (stopped_) return sendLast(slot);
    slot.stamp(sent_++);
    send(slot, [this, &slot] { sendFrom(slot); });
  }

  std::function<bool()> stop_;
  uint64_t sent_ = 0;
  bool stopped_ = false;
};

// Receives until the last message. With a meter it counts messages; without, it echoes them.
class Receiver final : public Role {
 public:
  Receiver(const Case& c, size_t window, Meter* meter) : Role(c, window), meter_(meter) {}

 private:
  void begin() override {
    if (describing_ || posted_ - received_ == slots_.size()) return;
    describing_ = true;
    pipe_->readDescriptor([this](const tensorpipe::Error& error, const tensorpipe::Descriptor&) {
      if (finished_) return;
      check(error);
      Slot& slot = slots_[posted_++ % slots_.size()];
      readInto(slot, [this, &slot] { onMessage(slot); });
      describing_ = false;
      begin();
    });
  }

  void onMessage(Slot& slot) {
    finished_ = !slot.verifyUnlessLast(received_);
    if (finished_) return finish();
    const auto next = [this] {
      received_++;
      begin();
    };
    if (meter_ == nullptr) return send(slot, next);
    meter_->tick();
    next();
  }

  Meter* meter_;
  uint64_t posted_ = 0;
  uint64_t received_ = 0;
  bool describing_ = false;
  bool finished_ = false;
};

// Sends a message when the one before has come back. It alternates two slots, so that what it
// sends was just written, as real data is.
class Pinger final : public Role {
 public:
  explicit Pinger(const Case& c) : Role(c, 2), meter_(c.seconds), fromThread_(c.has("threads")) {}

  double oneWayTime() const { return meter_.medianGap() / 2; }

 private:
  void begin() override {
    if (!fromThread_) return pingFromCallbacks();
    for (; !meter_.enough(); sequence_++) {
      std::promise<void> echoed;
      ping([&echoed] { echoed.set_value(); });
      echoed.get_future().wait();
    }
    sendLast(slots_[sequence_ % 2]);
  }

  void pingFromCallbacks() {
    if (meter_.enough()) return sendLast(slots_[sequence_ % 2]);
    ping([this] {
      sequence_++;
      pingFromCallbacks();
    });
  }

  template <class Then>
  void ping(Then then) {
    Slot& out = slots_[sequence_ % 2];
    out.stamp(sequence_);
    send(out, [] {});
    pipe_->readDescriptor(checked([this, then] {
      readInto(slots_[(sequence_ + 1) % 2], [this, then] {
        slots_[(sequence_ + 1) % 2].verify(sequence_);
        meter_.tick();
        then();
      });
    }));
  }

  Meter meter_;
  const bool fromThread_;
  uint64_t sequence_ = 0;
};

}  // namespace compare
