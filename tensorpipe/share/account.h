#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include <tensorpipe/os/mapping.h>
#include <tensorpipe/share/block.h>
#include <tensorpipe/share/ledger.h>

namespace tensorpipe::share {

class Account;

// What one message lent. But for `outstanding`, it changes only under the Lender's lock.
struct LeaseState {
  std::weak_ptr<Account> account;
  std::vector<uint64_t> tokens;
  std::atomic<size_t> outstanding{0};
  bool awaited = false;
  std::vector<std::function<void()>> callbacks;
  const unsigned generation = os::forkGeneration();
};

// The lender's side of a ledger: the blocks that one borrower has, or may yet take. Not
// thread-safe.
class Account {
 public:
  // Called for each lease that was awaited and is now done.
  using Finished = std::function<void(LeaseState&)>;

  explicit Account(Finished finished) : finished_(std::move(finished)) {}

  // The two descriptors are for the borrower.
  Error open(os::Fd& ledger, os::Fd& socket);

  // Returns the loan's token, or zero if the borrower is gone or has all that it may.
  uint64_t offer(const std::shared_ptr<LeaseState>& lease, std::shared_ptr<Block> block,
                 const void* data);
  // Ends a loan unless the borrower has taken it.
  void revoke(uint64_t token);

  // Ends the loans that the ledger says are over.
  void collect();
  // Empties the socket. If the borrower is gone, ends every loan.
  void hear();

  // The borrower signals each return while this is on, or while a lease is awaited.
  void listen(bool on);
  void await(LeaseState& lease);

  // The pipe has ended: there will be no more offers.
  void close() { closed_ = true; }
  bool settled() const { return closed_ && unused_.size() == loans_.size(); }
  const os::Fd& socket() const { return socket_; }

 private:
  struct Loan {
    uint64_t token = 0;
    std::shared_ptr<Block> block;
    std::shared_ptr<LeaseState> lease;
  };

  Ledger& ledger() const { return *reinterpret_cast<Ledger*>(mapping_.data()); }
  bool isOut(uint64_t token) const;
  void end(uint64_t token);

  const Finished finished_;
  os::Mapping mapping_;
  os::Fd socket_;
  // By entry of the ledger.
  std::vector<Loan> loans_;
  std::vector<size_t> unused_;
  uint64_t collected_ = 0;
  size_t awaited_ = 0;
  bool listening_ = false;
  bool closed_ = false;
  bool borrowerClosed_ = false;
};

}  // namespace tensorpipe::share
