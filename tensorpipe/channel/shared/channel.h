#pragma once

#include <memory>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/pooled_pulls.h>
#include <tensorpipe/channel/shared/exports.h>
#include <tensorpipe/channel/shared/imports.h>
#include <tensorpipe/common/loan.h>
#include <tensorpipe/share/borrower.h>

namespace tensorpipe::channel::shared {

// The receiver maps the sender's segments once, and then copies out of them or makes views of them.
class SharedChannel final : public Channel {
 public:
  explicit SharedChannel(Host& host)
      : host_(host), exports_(host), imports_(host), pulls_(host.engine()) {}
  ~SharedChannel() override;

  // Null unless the two ends can share memory.
  Exports* exports() { return host_.connection().sharesMemory() ? &exports_ : nullptr; }

  std::string refusal(const Load& load) override;
  void expose(const Chunk& chunk, Exposed exposed) override;
  void withdraw(const Chunk& /*chunk*/, std::function<void()> done) override { done(); }
  void pull(const Chunk& chunk, std::string_view locator, Done done) override;
  void collect(const Chunk& chunk, const Claim& claim, const Done& done) override;
  void abandon(const Chunk& chunk) override { pulls_.abandon(chunk); }
  Error onNote(std::string_view bytes) override;
  bool needsConfirmation(size_t /*bytes*/) const override { return true; }
  void report(PipeInfo& info) const override;

 private:
  // Where one piece comes from. It keeps that memory mapped, and any loan open.
  struct Source {
    share::Borrower::Loan loan;
    std::shared_ptr<Import> import;
    uint64_t offset = 0;
    char* data = nullptr;
  };
  using Sources = std::shared_ptr<std::vector<Source>>;

  void onLedger(const LedgerNote& note);
  Error takeLoans(const Claim& claim, std::vector<Source>& sources);
  static Error locate(const Chunk& chunk, std::vector<Source>& sources);
  static void makeViews(const Chunk& chunk, const Claim& claim, std::vector<Source>& sources);
  void copy(const Chunk& chunk, const Sources& sources, Done done);

  Host& host_;
  Exports exports_;
  Imports imports_;
  PooledPulls pulls_;
  std::shared_ptr<share::Borrower> borrower_;
  Error ledgerError_;
};

}  // namespace tensorpipe::channel::shared
