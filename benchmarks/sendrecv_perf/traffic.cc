#include <benchmarks/sendrecv_perf/traffic.h>

#include <algorithm>
#include <atomic>
#include <future>

namespace tensorpipe::tools {
namespace {

// Issues writes and reads, and waits until their callbacks, and all that those issue, have fired.
class CallbackRun {
 public:
  explicit CallbackRun(const Traffic& traffic) : traffic_(traffic) {
    if (traffic.incoming == nullptr) return;
    for (const auto& payload : traffic.incoming->payloads) room_.payloads.push_back({payload.data});
    for (const auto& tensor : traffic.incoming->tensors) room_.tensors.push_back({tensor.buffer});
  }

  // Each is called after an operation that succeeded.
  std::function<void()> onWritten = [] {};
  std::function<void()> onRead = [] {};

  void write() {
    ++outstanding_;
    traffic_.pipe.write(*traffic_.outgoing,
                        [this](const Error& error) { finish(error, onWritten); });
  }

  void read() {
    ++outstanding_;
    traffic_.pipe.readDescriptor([this](const Error& error, const Descriptor&) {
      if (error) return finish(error, onRead);
      traffic_.pipe.read(room_, [this](const Error& result) { finish(result, onRead); });
    });
  }

  void wait() {
    if (--outstanding_ > 0) done_.get_future().wait();
    if (error_) throw Exception(error_);
  }

 private:
  void finish(const Error& error, const std::function<void()>& next) {
    if (!error) next();
    if (error && !error_) error_ = error;
    if (--outstanding_ == 0) done_.set_value();
  }

  const Traffic& traffic_;
  Allocation room_;
  // wait() counts as one, so that it cannot reach zero while the first calls are being made.
  std::atomic<uint64_t> outstanding_ = 1;
  std::promise<void> done_;
  Error error_;
};

std::vector<Clock::time_point> startTimes(const Traffic& traffic, bool leads) {
  if (!leads) return {};
  std::vector<Clock::time_point> times(traffic.count + 1);
  times[0] = Clock::now();
  return times;
}

}  // namespace

std::vector<Clock::time_point> echoBlocking(const Traffic& traffic, bool leads) {
  std::vector<Clock::time_point> times = startTimes(traffic, leads);
  for (uint64_t i = 1; i <= traffic.count; ++i) {
    if (!leads) traffic.pipe.recvInto(*traffic.incoming).check();
    traffic.pipe.send(*traffic.outgoing).check();
    if (leads) {
      traffic.pipe.recvInto(*traffic.incoming).check();
      times[i] = Clock::now();
    }
  }
  return times;
}

std::vector<Clock::time_point> echoByCallbacks(const Traffic& traffic, bool leads) {
  CallbackRun run(traffic);
  std::vector<Clock::time_point> times = startTimes(traffic, leads);
  uint64_t received = 0;
  run.onRead = [&] {
    const bool more = ++received < traffic.count;
    if (leads) times[received] = Clock::now();
    if (more || !leads) run.write();
    if (more) run.read();
  };
  if (traffic.count > 0) {
    if (leads) run.write();
    run.read();
  }
  run.wait();
  return times;
}

void streamBlocking(const Traffic& traffic, uint64_t window) {
  std::vector<Operation> writes(window);
  const auto finish = [](const Operation& write) {
    if (!write) return;
    if (const Error error = write.wait()) throw Exception(error);
  };
  for (uint64_t i = 0; i < traffic.count; ++i) {
    if (traffic.outgoing != nullptr) {
      finish(writes[i % window]);
      writes[i % window] = traffic.pipe.startSend(*traffic.outgoing);
    }
    if (traffic.incoming != nullptr) traffic.pipe.recvInto(*traffic.incoming).check();
  }
  for (const Operation& write : writes) finish(write);
}

void streamByCallbacks(const Traffic& traffic, uint64_t window) {
  CallbackRun run(traffic);
  const uint64_t firstWrites = traffic.outgoing != nullptr ? std::min(window, traffic.count) : 0;
  uint64_t written = firstWrites;
  uint64_t received = 0;
  run.onWritten = [&] {
    if (written++ < traffic.count) run.write();
  };
  run.onRead = [&] {
    if (++received < traffic.count) run.read();
  };
  for (uint64_t i = 0; i < firstWrites; ++i) run.write();
  if (traffic.incoming != nullptr && traffic.count > 0) run.read();
  run.wait();
}

}  // namespace tensorpipe::tools
