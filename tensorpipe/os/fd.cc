#include <tensorpipe/os/fd.h>

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <mutex>
#include <vector>

namespace tensorpipe::os {
namespace {

// None of this is destroyed at exit, when other threads may still be using it.
constinit std::mutex tableMutex;
constinit std::vector<bool>* owned = nullptr;
constinit thread_local unsigned lockDepth = 0;

// Re-entrant by hand: a forked child could not unlock a std::recursive_mutex.
void lockTable() {
  if (lockDepth++ == 0) tableMutex.lock();
}

void unlockTable() {
  if (--lockDepth == 0) tableMutex.unlock();
}

struct TableLock {
  TableLock() { lockTable(); }
  TableLock(const TableLock&) = delete;
  TableLock& operator=(const TableLock&) = delete;
  ~TableLock() { unlockTable(); }
};

void closeAllInChild() {
  for (size_t fd = 0; owned != nullptr && fd < owned->size(); fd++) {
    if ((*owned)[fd]) ::close(static_cast<int>(fd));
  }
  if (owned != nullptr) owned->clear();
  forksSeen.fetch_add(1, std::memory_order_relaxed);
  unlockTable();
}

[[gnu::constructor]] void watchForks() {
  pthread_atfork(lockTable, unlockTable, closeAllInChild);
}

}  // namespace

constinit std::atomic<unsigned> forksSeen{0};

Fd& Fd::operator=(Fd&& other) noexcept {
  if (this != &other) {
    reset();
    fd_ = std::exchange(other.fd_, -1);
    generation_ = other.generation_;
  }
  return *this;
}

Fd Fd::open(const std::function<int()>& open) {
  const TableLock lock;
  Fd result;
  const int fd = open();
  if (fd < 0) return result;
  if (owned == nullptr) owned = new std::vector<bool>;
  const auto index = static_cast<size_t>(fd);
  if (index >= owned->size()) owned->resize(index + 1);
  (*owned)[index] = true;
  result.fd_ = fd;
  result.generation_ = forkGeneration();
  return result;
}

void Fd::reset() {
  const int fd = std::exchange(fd_, -1);
  if (fd < 0 || generation_ != forkGeneration()) return;
  const int callersErrno = errno;
  const TableLock lock;
  (*owned)[static_cast<size_t>(fd)] = false;
  ::close(fd);
  errno = callersErrno;
}

}  // namespace tensorpipe::os
