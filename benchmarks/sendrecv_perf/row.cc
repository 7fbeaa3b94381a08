#include <benchmarks/sendrecv_perf/row.h>

#include <algorithm>

#include <nlohmann/json.hpp>

#include <benchmarks/sendrecv_perf/traffic.h>
#include <tools/support/memory.h>
#include <tools/support/two_sides.h>

namespace tensorpipe::tools {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Row, bytes, tensors, iterations, warmups, checks, mode,
                                   interface, window, source, target, memory, offset, payloads,
                                   separate)

namespace {

// A message's tensors. Gaps keep them from being one piece, and show a write that goes astray.
class Tensors {
 public:
  Tensors(const Row& row, const std::string& device)
      : row_(row),
        stride_((row.offset + row.bytes + 2 * kGapBytes - 1) / kGapBytes * kGapBytes),
        perAllocation_(row.separate ? 1 : row.tensors) {
    for (uint64_t i = 0; i < row.tensors; ++i) {
      if (i % perAllocation_ == 0) {
        allocations_.push_back(allocate(parseDevice(device), stride_ * perAllocation_, row.memory));
      }
      const Buffer buffer = allocations_.back()->at(i % perAllocation_ * stride_ + row.offset);
      if (row.payloads) {
        message_.payloads.push_back({buffer.unwrap<CpuBuffer>().ptr, row.bytes});
      } else {
        message_.tensors.push_back({buffer, row.bytes});
      }
    }
  }

  Message& message() { return message_; }

  void fill(uint64_t seed, unsigned char gapByte) {
    for (const auto& allocation : allocations_) {
      allocation->write([&](Bytes all) {
        forEachSlot(all, [&](Bytes before, Bytes tensor, Bytes after) {
          std::fill(before.begin(), before.end(), gapByte);
          fillPattern(tensor, seed++);
          std::fill(after.begin(), after.end(), gapByte);
        });
      });
    }
  }

  uint64_t countWrong(uint64_t seed, unsigned char gapByte) const {
    uint64_t wrong = 0;
    for (const auto& allocation : allocations_) {
      allocation->read([&](Bytes all) {
        forEachSlot(all, [&](Bytes before, Bytes tensor, Bytes after) {
          wrong += countOffPattern(tensor, seed++);
          for (const Bytes gap : {before, after}) {
            wrong += gap.size() - std::count(gap.begin(), gap.end(), gapByte);
          }
        });
      });
    }
    return wrong;
  }

 private:
  static constexpr size_t kGapBytes = 256;

  template <class Visit>
  void forEachSlot(Bytes all, Visit visit) const {
    for (; !all.empty(); all = all.subspan(stride_)) {
      const Bytes slot = all.first(stride_);
      visit(slot.first(row_.offset), slot.subspan(row_.offset, row_.bytes),
            slot.subspan(row_.offset + row_.bytes));
    }
  }

  const Row& row_;
  size_t stride_;
  size_t perAllocation_;
  std::vector<std::unique_ptr<Memory>> allocations_;
  Message message_;
};

// One side of a row.
class Side {
 public:
  Side(Pipe& pipe, const Row& row, bool leads) : pipe_(pipe), row_(row), leads_(leads) {
    const std::string& device = leads ? row.source : row.target;
    if (leads || row.mode != "stream") outgoing_.emplace(row, device);
    if (!leads || row.mode != "stream") incoming_.emplace(row, device);
  }

  RowResult run() {
    prepare();
    exchange(row_.warmups);
    const Clock::time_point start = Clock::now();
    const std::vector<Clock::time_point> echoes = exchange(row_.iterations);
    RowResult result;
    result.seconds = secondsBetween(start, Clock::now()) / static_cast<double>(row_.iterations);
    if (!echoes.empty()) {
      result.seconds =
          secondsBetween(echoes.front(), echoes.back()) / 2 / static_cast<double>(row_.iterations);
      for (size_t i = 1; i < echoes.size(); ++i) {
        result.latencies.push_back(secondsBetween(echoes[i - 1], echoes[i]) / 2);
      }
      std::sort(result.latencies.begin(), result.latencies.end());
    }

    // What the timed messages left is checked, then messages with new bytes, one by one.
    if (row_.checks > 0) result.wrongBytes = countWrong();
    for (uint64_t i = 0; i < row_.checks; ++i) {
      prepare();
      exchange(1);
      result.wrongBytes += countWrong();
    }
    return result;
  }

 private:
  static constexpr unsigned char kSentGap = 0x5a;
  static constexpr unsigned char kReceivedGap = 0xa5;

  static double secondsBetween(Clock::time_point from, Clock::time_point to) {
    return std::chrono::duration<double>(to - from).count();
  }

  uint64_t seedOf(bool leader) const { return (2 * round_ + (leader ? 1 : 0)) * row_.tensors; }

  // One side after the other, as a GPU that both use at once is slow to switch between them.
  void inTurn(const std::function<void()>& work) {
    if (!leads_) receiveNote(pipe_);
    work();
    sendNote(pipe_);
    if (leads_) receiveNote(pipe_);
  }

  void prepare() {
    ++round_;
    inTurn([&] {
      if (outgoing_) outgoing_->fill(seedOf(leads_), kSentGap);
      if (incoming_) incoming_->fill(seedOf(leads_), kReceivedGap);
    });
  }

  uint64_t countWrong() {
    uint64_t wrong = 0;
    inTurn([&] {
      if (incoming_) wrong = incoming_->countWrong(seedOf(!leads_), kReceivedGap);
    });
    return wrong;
  }

  std::vector<Clock::time_point> exchange(uint64_t count) {
    const Traffic traffic{pipe_, outgoing_ ? &outgoing_->message() : nullptr,
                          incoming_ ? &incoming_->message() : nullptr, count};
    const bool blocking = row_.interface == "blocking";
    if (row_.mode == "echo") return (blocking ? echoBlocking : echoByCallbacks)(traffic, leads_);

    (blocking ? streamBlocking : streamByCallbacks)(traffic, row_.window);
    // A finished write may still be on its way.
    if (leads_) {
      receiveNote(pipe_);
    } else {
      sendNote(pipe_);
    }
    return {};
  }

  Pipe& pipe_;
  const Row& row_;
  bool leads_;
  uint64_t round_ = 0;
  std::optional<Tensors> outgoing_;
  std::optional<Tensors> incoming_;
};

}  // namespace

RowResult leadRow(Pipe& pipe, const Row& row) {
  sendNote(pipe, nlohmann::json(row).dump());
  RowResult result = Side(pipe, row, true).run();
  result.wrongBytes += std::stoull(receiveNote(pipe));
  return result;
}

void endRows(Pipe& pipe) {
  sendNote(pipe);
}

uint64_t followRows(Pipe& pipe) {
  uint64_t total = 0;
  for (std::string note; !(note = receiveNote(pipe)).empty();) {
    const auto row = nlohmann::json::parse(note).get<Row>();
    const uint64_t wrong = Side(pipe, row, false).run().wrongBytes;
    sendNote(pipe, std::to_string(wrong));
    total += wrong;
  }
  return total;
}

}  // namespace tensorpipe::tools
