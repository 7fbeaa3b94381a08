#include <tensorpipe/os/streaming_copy.h>

#include <cstdint>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace tensorpipe::os {

void copyStreaming(char* target, const char* source, size_t bytes) {
  startStreaming(target, source, bytes);
  finishStreaming();
}

void finishStreaming() {
#ifdef __SSE2__
  _mm_sfence();
#endif
}

void startStreaming(char* target, const char* source, size_t bytes) {
  size_t at = 0;
#ifdef __SSE2__
  constexpr size_t kLine = 64;
  // The processor's own prefetcher stops at the end of a page.
  constexpr size_t kPage = 4096;
  if (bytes >= kPage / 4) {
    at = -reinterpret_cast<uintptr_t>(target) % kLine;
    std::memcpy(target, source, at);
    // NOLINTBEGIN(portability-simd-intrinsics): nothing portable makes these stores.
    for (; at + kLine <= bytes; at += kLine) {
      if (at + kPage < bytes) _mm_prefetch(source + at + kPage, _MM_HINT_T1);
      const auto* from = reinterpret_cast<const __m128i*>(source + at);
      auto* to = reinterpret_cast<__m128i*>(target + at);
#pragma GCC unroll 4
      for (size_t i = 0; i < 4; i++) _mm_stream_si128(to + i, _mm_loadu_si128(from + i));
    }
    // NOLINTEND(portability-simd-intrinsics)
  }
#endif
  std::memcpy(target + at, source + at, bytes - at);
}

}  // namespace tensorpipe::os
