#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <span>

#include <tensorpipe/loop/task.h>
#include <tensorpipe/share/account.h>

namespace tensorpipe::share {

// All that this process has lent. Leases outlive contexts, so it has a thread of its own, for as
// long as a pipe that has lent is open or a loan is out. Any thread may call it.
class Lender {
 public:
  struct Offer {
    std::shared_ptr<Block> block;
    const void* data = nullptr;
    // Zero unless it was lent.
    uint64_t token = 0;
  };

  static Lender& instance();

  // The two descriptors are for the borrower.
  Error open(std::shared_ptr<Account>& account, os::Fd& ledger, os::Fd& socket);
  void close(const std::shared_ptr<Account>& account);

  // Lends each offer that has a block.
  std::shared_ptr<LeaseState> lend(const std::shared_ptr<Account>& account, std::span<Offer>);

  // Takes in what has been returned, sooner than the thread would.
  void collect();

  bool wait(LeaseState& lease, loop::Deadline deadline);
  // False if it is done already; the callback is then left with the caller.
  bool callWhenDone(LeaseState& lease, std::function<void()>& callback);
  void withdraw(LeaseState& lease);

 private:
  Error startWatching();
  void watch();
  bool sleep(std::unique_lock<std::mutex>& lock, bool listening);
  void finished(LeaseState& lease);
  void wakeThread() const;

  std::mutex mutex_;
  std::condition_variable leaseDone_;
  std::vector<std::shared_ptr<Account>> accounts_;
  std::vector<std::function<void()>> dueCallbacks_;
  // Open while the thread runs.
  os::Fd bell_;
};

}  // namespace tensorpipe::share
