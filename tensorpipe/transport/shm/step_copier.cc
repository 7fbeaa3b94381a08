#include <tensorpipe/transport/shm/step_copier.h>

#include <atomic>
#include <chrono>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include <tensorpipe/common/inlining.h>
#include <tensorpipe/transport/shm/ring.h>
#include <tensorpipe/transport/shm/ring_copy.h>

namespace tensorpipe::transport::shm {

namespace {

// Below this, the wait for streaming stores to land costs more than they save.
constexpr size_t kSmallestStreamedStep = 2 * tuning::kKiB;
constexpr unsigned kStepsPerTiming = 16;
constexpr unsigned kStepsPerTrial = 64;
// The reader's side of streaming is not timed, and is the slower one where the two are close.
constexpr float kStreamingHandicap = 1.4F;
// A short step's time is mostly the wait for its stores to land, which delays the reader no
// further.
constexpr float kShortStreamingHandicap = 0.8F;

#ifdef __SSE2__
// NOLINTBEGIN(portability-simd-intrinsics): nothing portable makes these stores.
void streamLine(char* target, const char* source) {
#pragma GCC unroll 4
  for (size_t part = 0; part < kCacheLine / sizeof(__m128i); part++) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(target) + part,
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(source) + part));
  }
}

// Only whole lines are stored, as one ordinary store between them would fetch its line.
void stream(Cursor& source, char* target, size_t bytes) {
  std::array<char, kCacheLine> line{};
  size_t filled = 0;
  source.walk(bytes, [&](const char* data, size_t length) {
    const char* const end = data + length;
    if (filled > 0) {
      const size_t count = std::min(length, kCacheLine - filled);
      std::memcpy(&line[filled], data, count);
      data += count;
      filled += count;
      if (filled < kCacheLine) return;
      streamLine(target, line.data());
      target += kCacheLine;
    }
    char* next = target;
    for (; static_cast<size_t>(end - data) >= kCacheLine; data += kCacheLine, next += kCacheLine) {
      streamLine(next, data);
    }
    target = next;
    filled = end - data;
    std::memcpy(line.data(), data, filled);
  });
  if (filled > 0) streamLine(target, line.data());
  _mm_sfence();
}
// NOLINTEND(portability-simd-intrinsics)
#else
void stream(Cursor& source, char* target, size_t bytes) {
  source.drain(target, bytes);
}
#endif

}  // namespace

TP_OUT_OF_LINE void StepCopier::copy(Cursor& source, char* target, size_t bytes) {
  const auto copyBy = [&](bool streaming) {
    if (streaming) return stream(source, target, bytes);
    source.walk(bytes, [&](const char* data, size_t length) {
      copyRun(std::exchange(target, target + length), data, length);
    });
  };
  if (bytes < kSmallestStreamedStep) return copyBy(false);
  if (++steps_ % kStepsPerTiming != 0) return copyBy(streams_);

  const bool streaming = streams_ != (steps_ % kStepsPerTrial == 0);
  const auto start = std::chrono::steady_clock::now();
  copyBy(streaming);
  fence();
  const std::chrono::duration<float, std::nano> took = std::chrono::steady_clock::now() - start;
  const float sample = took.count() / static_cast<float>(bytes);
  // A page fault or an interrupt makes one sample slow, never fast.
  float& cost = cost_[streaming ? 1 : 0];
  cost = cost == 0 || sample < cost / 2 ? sample : (cost + std::min(sample, 2 * cost)) / 2;
  const float handicap =
      bytes < tuning::kSmallestRingStep ? kShortStreamingHandicap : kStreamingHandicap;
  streams_ = cost_[1] > 0 && cost_[1] * handicap < cost_[0];
}

void fence() {
#ifdef __SANITIZE_THREAD__
  // The sanitizer does not support fences.
  static std::atomic<int> dummy;
  dummy.fetch_add(0);
#else
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

}  // namespace tensorpipe::transport::shm
