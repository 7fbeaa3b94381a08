#include <tensorpipe/share/borrower.h>

#include <sys/socket.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::share {

Error Borrower::open(const os::Fd& ledger, os::Fd socket) {
  socket_ = std::move(socket);
  return os::Mapping::map(ledger, sizeof(Ledger), mapping_);
}

Error Borrower::take(uint64_t token, Loan& loan) {
  if (!ledger().takeOffer(token)) {
    return describe<ProtocolError>(
        "a lent tensor is not on offer: its lease was withdrawn, or its message was sent twice or "
        "on another pipe");
  }
  const Ledger::Entry& entry = ledger().entryOf(token);
  loan.segment = entry.segment.load(std::memory_order_relaxed);
  loan.offset = entry.offset.load(std::memory_order_relaxed);
  loan.borrower_ = shared_from_this();
  loan.token_ = token;
  return {};
}

void Borrower::close() {
  ledger().closed = 1;
  signal();
}

void Borrower::giveBack(uint64_t token) {
  if (inherited()) return;
  {
    const std::lock_guard lock(mutex_);
    ledger().returns[returned_++ % Ledger::kEntries].store(token, std::memory_order_relaxed);
    // Sequentially consistent, like the lender's store to `listening`: one sees the other's.
    ledger().returned = returned_;
  }
  if (ledger().listening != 0) signal();
}

// If the socket is full, the lender has a signal waiting. If it is broken, the lender is gone.
void Borrower::signal() const {
  send(socket_.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace tensorpipe::share
