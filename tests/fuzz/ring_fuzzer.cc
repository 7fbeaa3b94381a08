// A reader and a writer work on a ring while the peer scribbles on it. They must stay inside the
// ring and the caller's buffer, and until the first scribble the bytes must be right.
#include <fuzzer/FuzzedDataProvider.h>

#include <memory>

#include <tensorpipe/transport/shm/ring.h>
#include <tests/sim/check.h>

namespace tensorpipe::test {
namespace {

using transport::shm::Ring;

constexpr size_t kLongest = tuning::kRingBytes + 1000;
constexpr size_t kPeriod = 251;

// The stream's bytes from a position on.
std::string_view streamAt(uint64_t position, size_t length) {
  static const std::string kStream = [] {
    std::string stream(kLongest + kPeriod, '\0');
    for (size_t i = 0; i < stream.size(); i++) stream[i] = static_cast<char>(i % kPeriod);
    return stream;
  }();
  return std::string_view(kStream).substr(position % kPeriod, length);
}

class Session {
 public:
  explicit Session(FuzzedDataProvider& input) : input_(input) {
    // The ring is a heap block of its own, so the sanitizer sees a step outside it.
    static const auto kRing = std::make_unique<Ring>();
    ring_ = kRing.get();
    std::memset(static_cast<void*>(ring_), 0, offsetof(Ring, data));
    writer_.attach(*ring_);
    reader_.attach(*ring_);
  }

  void step() {
    using Step = void (Session::*)();
    const Step chosen =
        input_.PickValueInArray<Step>({&Session::write, &Session::read, &Session::sleepAndWake,
                                       &Session::forgeStamp, &Session::forgeProgress});
    (this->*chosen)();
    TP_CHECK(scribbled_ || !(writer_.corrupted() || reader_.corrupted()));
  }

 private:
  size_t length() {
    const size_t most = kLongest >> input_.ConsumeIntegralInRange(0, 16);
    return input_.ConsumeIntegralInRange<size_t>(0, most);
  }

  void write() {
    const std::string_view bytes = streamAt(written_, length());
    const size_t split = input_.ConsumeIntegralInRange<size_t>(0, bytes.size());
    const iovec pieces[] = {pieceOf(bytes.data(), split),
                            pieceOf(bytes.data() + split, bytes.size() - split)};
    const size_t count = writer_.write(pieces);
    TP_CHECK(count <= bytes.size());
    written_ += count;
  }

  void read() {
    // It ends where its heap block does.
    static std::vector<char> memory(kLongest);
    const size_t wanted = 1 + length() % kLongest;
    char* target = memory.data() + kLongest - wanted;
    const iovec piece{target, wanted};
    const size_t count = reader_.read({&piece, 1}, input_.ConsumeBool());
    TP_CHECK(count <= wanted);
    if (!scribbled_) {
      TP_CHECK((count > 0) == (read_ < written_) && read_ + count <= written_);
      TP_CHECK(std::string_view(target, count) == streamAt(read_, count));
    }
    read_ += count;
  }

  void sleepAndWake() {
    const bool readerSleeps = reader_.sleep();
    TP_CHECK(scribbled_ || readerSleeps == (read_ == written_));
    writer_.takeSleeper();
    reader_.wake();
    writer_.sleep();
    reader_.takeSleeper();
  }

  void forgeStamp() {
    scribbled_ = true;
    const auto number = input_.ConsumeIntegral<uint16_t>();
    const uint64_t forged = input_.ConsumeBool() ? length() : input_.ConsumeIntegral<uint32_t>();
    ring_->cells[number % tuning::kRingCells].stamp = (number + 1) | forged << 32;
  }

  void forgeProgress() {
    scribbled_ = true;
    std::atomic<uint64_t>& counter = input_.ConsumeBool() ? ring_->cellsRead : ring_->dataRead;
    counter +=
        input_.ConsumeIntegral<int16_t>() * (uint64_t{1} << input_.ConsumeIntegralInRange(0, 63));
  }

  FuzzedDataProvider& input_;
  Ring* ring_;
  transport::shm::RingWriter writer_;
  transport::shm::RingReader reader_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;
  bool scribbled_ = false;
};

}  // namespace
}  // namespace tensorpipe::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  FuzzedDataProvider input(data, size);
  tensorpipe::test::Session session(input);
  while (input.remaining_bytes() > 0) session.step();
  return 0;
}
