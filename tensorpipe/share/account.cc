#include <tensorpipe/share/account.h>

#include <sys/socket.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::share {
namespace {

// Over all accounts, so that a token is worthless on another pipe.
std::atomic<uint64_t> loansMade{0};

}  // namespace

Error Account::open(os::Fd& ledger, os::Fd& socket) {
  if (Error error = os::createSharedMemory("tensorpipe-ledger", sizeof(Ledger), ledger)) {
    return error;
  }
  if (Error error = os::Mapping::map(ledger, sizeof(Ledger), mapping_)) return error;
  socket = os::Fd::open([&] {
    std::array<int, 2> ends{-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data());
    socket_ = os::Fd::open([&] { return ends[1]; });
    return ends[0];
  });
  if (!socket) return systemError("socketpair");
  listen(true);
  return {};
}

uint64_t Account::offer(const std::shared_ptr<LeaseState>& lease, std::shared_ptr<Block> block,
                        const void* data) {
  if (closed_) return 0;
  if (unused_.empty()) {
    if (loans_.size() == Ledger::kEntries) return 0;
    unused_.push_back(loans_.size());
    loans_.emplace_back();
  }
  const size_t index = unused_.back();
  unused_.pop_back();
  const uint64_t token = ++loansMade * Ledger::kEntries + index;

  Ledger::Entry& entry = ledger().entryOf(token);
  entry.segment.store(block->segment().id(), std::memory_order_relaxed);
  entry.offset.store(block->segment().offsetOf(data), std::memory_order_relaxed);
  entry.offer.store(token, std::memory_order_release);
  loans_[index] = {token, std::move(block), lease};
  lease->tokens.push_back(token);
  lease->outstanding++;
  return token;
}

void Account::revoke(uint64_t token) {
  if (isOut(token) && ledger().takeOffer(token)) end(token);
}

void Account::collect() {
  const uint64_t count = std::min<uint64_t>(ledger().returned - collected_, loans_.size());
  for (uint64_t i = 0; i < count; i++) {
    end(ledger().returns[collected_++ % Ledger::kEntries].load(std::memory_order_relaxed));
  }
}

void Account::hear() {
  std::array<char, 4096> bytes{};
  const ssize_t count = recv(socket_.get(), bytes.data(), bytes.size(), 0);
  const bool gone = count == 0 || (count < 0 && errno != EAGAIN);
  if (!gone && ledger().closed == 0) return;
  if (!gone && std::exchange(borrowerClosed_, true)) return;
  closed_ = true;
  for (const Loan& loan : loans_) gone ? end(loan.token) : revoke(loan.token);
}

void Account::listen(bool on) {
  listening_ = on;
  ledger().listening = listening_ || awaited_ > 0 ? 1 : 0;
}

void Account::await(LeaseState& lease) {
  if (lease.outstanding == 0 || std::exchange(lease.awaited, true)) return;
  awaited_++;
  listen(listening_);
  // A return just before that came with no signal.
  collect();
}

bool Account::isOut(uint64_t token) const {
  const size_t index = token % Ledger::kEntries;
  return token != 0 && index < loans_.size() && loans_[index].token == token;
}

void Account::end(uint64_t token) {
  if (!isOut(token)) return;
  unused_.push_back(token % Ledger::kEntries);
  // The block goes first: whoever sees the lease done may count on its reuse.
  const std::shared_ptr<LeaseState> lease = std::exchange(loans_[unused_.back()], {}).lease;
  if (--lease->outstanding > 0 || !lease->awaited) return;
  awaited_--;
  listen(listening_);
  finished_(*lease);
}

}  // namespace tensorpipe::share
