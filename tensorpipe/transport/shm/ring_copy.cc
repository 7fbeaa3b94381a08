#include <tensorpipe/transport/shm/ring_copy.h>

#include <cstdint>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace tensorpipe::transport::shm {

#ifdef __x86_64__
namespace {

constexpr size_t kStride = 4 * sizeof(__m256i);

// NOLINTBEGIN(portability-simd-intrinsics): a compiler turns a plain loop back into memcpy.
[[gnu::target("avx2")]] void copyStride(char* target, const char* source) {
#pragma GCC unroll 4
  for (size_t at = 0; at < kStride; at += sizeof(__m256i)) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(target + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source + at)));
  }
}
// NOLINTEND(portability-simd-intrinsics)

// The first and the last stride overlap the others, which are aligned.
[[gnu::target("avx2"), gnu::flatten]] void copyByStrides(char* target, const char* source,
                                                         size_t bytes) {
  copyStride(target, source);
  const size_t last = bytes - kStride;
  for (size_t at = kStride - reinterpret_cast<uintptr_t>(target) % kStride; at < last;
       at += kStride) {
    copyStride(target + at, source + at);
  }
  copyStride(target + last, source + last);
}

}  // namespace
#endif

void copyLongRun(char* target, const char* source, size_t bytes) {
#ifdef __x86_64__
  // memcpy uses the string instruction, which on these processors takes a fifth longer for 4 KiB.
  if (__builtin_cpu_is("amd") && __builtin_cpu_supports("avx2")) {
    return copyByStrides(target, source, bytes);
  }
#endif
  std::memcpy(target, source, bytes);
}

}  // namespace tensorpipe::transport::shm
