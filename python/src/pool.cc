#include "pool.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <map>
#include <mutex>
#include <new>

#include "tuning.h"

namespace tensorpipe::python::pool {
namespace {

constexpr size_t kAlignment = 64;

size_t roundUp(size_t size, size_t step) {
  return (size + step - 1) / step * step;
}

// Eight sizes to each doubling, so that tensors of about one size share blocks.
size_t sizeClass(size_t size) {
  return roundUp(size, std::max(std::bit_floor(size) / 8, kAlignment));
}

void* obtain(size_t size) {
  if (size < tuning::kSmallestMapped) return std::aligned_alloc(kAlignment, size);
  const size_t slack = size >= tuning::kHugePage ? tuning::kHugePage : 0;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return mapped;

  // Huge pages make the first touch several times cheaper, but only an aligned range gets them.
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t lead = roundUp(address, slack) - address;
  char* data = static_cast<char*>(mapped) + lead;
  if (lead != 0) munmap(mapped, lead);
  munmap(data + size, slack - lead);
  madvise(data, size, MADV_HUGEPAGE);
  return data;
}

void discard(void* data, size_t size) {
  if (size < tuning::kSmallestMapped) {
    std::free(data);
  } else {
    munmap(data, size);
  }
}

class Pool {
 public:
  // It outlives the interpreter, as tensors may.
  static Pool& instance() {
    static Pool* const pool = [] {
      const auto unlock = [] { instance().mutex_.unlock(); };
      pthread_atfork([] { instance().mutex_.lock(); }, unlock, unlock);
      return new Pool;
    }();
    return *pool;
  }

  void* take(size_t size) {
    const std::lock_guard lock(mutex_);
    auto& spares = spares_[size];
    if (spares.empty()) return nullptr;
    void* data = spares.back().data;
    spares.pop_back();
    spareBytes_ -= size;
    return data;
  }

  void give(void* data, size_t size) {
    const std::lock_guard lock(mutex_);
    if (size > limit_) return discard(data, size);
    spares_[size].push_back({data, ++clock_});
    spareBytes_ += size;
    shrink();
  }

  size_t spareBytes() {
    const std::lock_guard lock(mutex_);
    return spareBytes_;
  }

  size_t limit() {
    const std::lock_guard lock(mutex_);
    return limit_;
  }

  void setLimit(size_t bytes) {
    const std::lock_guard lock(mutex_);
    limit_ = bytes;
    shrink();
  }

 private:
  struct Spare {
    void* data;
    uint64_t since;
  };

  // Discards the blocks that have been spare the longest.
  void shrink() {
    while (spareBytes_ > limit_) {
      auto& [size, spares] = *std::ranges::min_element(spares_, {}, [](const auto& entry) {
        return entry.second.empty() ? UINT64_MAX : entry.second.front().since;
      });
      discard(spares.front().data, size);
      spares.pop_front();
      spareBytes_ -= size;
    }
  }

  std::mutex mutex_;
  std::map<size_t, std::deque<Spare>> spares_;
  size_t spareBytes_ = 0;
  size_t limit_ = tuning::kDefaultPoolBytes;
  uint64_t clock_ = 0;
};

}  // namespace

std::shared_ptr<void> allocate(size_t size) {
  size = sizeClass(std::max<size_t>(size, 1));
  const bool pooled = size >= tuning::kSmallestPooled;
  void* data = pooled ? Pool::instance().take(size) : nullptr;
  if (data == nullptr) data = obtain(size);
  if (data == nullptr) throw std::bad_alloc();
  if (!pooled) return {data, &std::free};
  return {data, [size](void* block) { Pool::instance().give(block, size); }};
}

size_t spareBytes() {
  return Pool::instance().spareBytes();
}

size_t limit() {
  return Pool::instance().limit();
}

void setLimit(size_t bytes) {
  Pool::instance().setLimit(bytes);
}

}  // namespace tensorpipe::python::pool
