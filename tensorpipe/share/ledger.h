#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace tensorpipe::share {

// The loans of one direction of one pipe, in memory that both sides map and neither trusts. Beside
// it is a socket, on which the borrower wakes the lender, and whose end means that all is returned.
// Both outlive the pipe. A token names a loan: its low bits are its entry.
struct Ledger {
  static constexpr size_t kEntries = size_t{1} << 18;

  struct Entry {
    // The loan's token while it is on offer. Whoever swaps that for zero has it: the borrower to
    // use and return, or the lender to take back.
    std::atomic<uint64_t> offer;
    std::atomic<uint64_t> segment;
    std::atomic<uint64_t> offset;
  };

  // The lender's: each return should be followed by a byte on the socket.
  alignas(64) std::atomic<uint32_t> listening;
  // The borrower's: it will take no more offers.
  alignas(64) std::atomic<uint32_t> closed;
  // The borrower's: how many tokens it has put in `returns`, which is a ring that cannot overflow.
  std::atomic<uint64_t> returned;
  std::array<std::atomic<uint64_t>, kEntries> returns;
  std::array<Entry, kEntries> entries;

  Entry& entryOf(uint64_t token) { return entries[token % kEntries]; }

  bool takeOffer(uint64_t token) {
    return token != 0 && entryOf(token).offer.compare_exchange_strong(token, 0);
  }
};

}  // namespace tensorpipe::share
