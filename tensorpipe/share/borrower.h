#pragma once

#include <memory>
#include <mutex>

#include <tensorpipe/os/mapping.h>
#include <tensorpipe/share/ledger.h>

namespace tensorpipe::share {

// The borrower's side of a ledger. The pipe and the loans share it; when it goes, or the process,
// the lender takes everything back.
class Borrower : public std::enable_shared_from_this<Borrower> {
 public:
  // A loan that has been taken. Destroying it returns it, on any thread.
  class Loan {
   public:
    Loan() = default;
    Loan(Loan&&) = default;
    ~Loan() {
      if (borrower_) borrower_->giveBack(token_);
    }

    bool inherited() const { return borrower_->inherited(); }

    // The lender's word on where the tensor is.
    uint64_t segment = 0;
    uint64_t offset = 0;

   private:
    friend class Borrower;

    std::shared_ptr<Borrower> borrower_;
    uint64_t token_ = 0;
  };

  Error open(const os::Fd& ledger, os::Fd socket);

  // `loan` must be empty.
  Error take(uint64_t token, Loan& loan);

  // Tells the lender that nothing more will be taken.
  void close();

  bool inherited() const { return generation_ != os::forkGeneration(); }

 private:
  Ledger& ledger() const { return *reinterpret_cast<Ledger*>(mapping_.data()); }
  void giveBack(uint64_t token);
  void signal() const;

  const unsigned generation_ = os::forkGeneration();
  os::Mapping mapping_;
  os::Fd socket_;
  std::mutex mutex_;
  uint64_t returned_ = 0;
};

}  // namespace tensorpipe::share
