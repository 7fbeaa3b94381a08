#include <tensorpipe/gpu/exports.h>

#include <tensorpipe/gpu/tuning.h>

namespace tensorpipe::gpu {

Exports::Plan Exports::plan(const Chunk& chunk, bool mayName) {
  Plan plan;
  plan.packed.place = chunk.place;
  // The first share stands for all that cannot be mapped.
  std::vector<Share> shares(1);
  std::vector<uint32_t> shareOf;
  if (mayName && chunk.length >= tuning::kSmallestMappedShare) {
    shareOf = findShares(chunk, shares);
    chooseNamed(runtimeOf(chunk.place), shares, plan.named);
  }
  if (plan.named.empty()) {
    plan.packed.pieces = chunk.pieces;
    plan.packed.length = chunk.length;
    plan.runs = {{0, 0, chunk.length}};
    return plan;
  }
  plan.runs.reserve(plan.named.size());
  for (size_t index = 0; index < chunk.pieces.size(); index++) {
    const iovec& piece = chunk.pieces[index];
    const Share& share = shares[shareOf[index]];
    Run run{share.source, plan.packed.length, piece.iov_len};
    if (share.source == 0) {
      plan.packed.pieces.push_back(piece);
      plan.packed.length += piece.iov_len;
    } else {
      run.offset =
          static_cast<size_t>(static_cast<char*>(piece.iov_base) - share.memory.allocation.base);
    }
    Run* last = plan.runs.empty() ? nullptr : &plan.runs.back();
    if (last != nullptr && last->source == run.source &&
        last->offset + last->length == run.offset) {
      last->length += run.length;
    } else {
      plan.runs.push_back(run);
    }
  }
  return plan;
}

// Sums the chunk's bytes by allocation, and returns the share of each piece.
std::vector<uint32_t> Exports::findShares(const Chunk& chunk, std::vector<Share>& shares) {
  std::vector<uint32_t> shareOf;
  shareOf.reserve(chunk.pieces.size());
  plans_++;
  Range current;
  uint32_t share = 0;
  for (const auto& [pointer, length] : chunk.pieces) {
    if (!current.holds(pointer, length)) {
      Memory memory;
      const bool mappable = !runtimeOf(chunk.place).inspect(pointer, memory) &&
                            memory.kind == Memory::Kind::kPlain &&
                            memory.allocation.size >= tuning::kSmallestMappedAllocation &&
                            memory.allocation.holds(pointer, length);
      current = mappable ? memory.allocation : memory.block;
      share = mappable ? shareFor(memory, shares) : 0;
    }
    shares[share].bytes += length;
    shareOf.push_back(share);
  }
  return shareOf;
}

uint32_t Exports::shareFor(const Memory& memory, std::vector<Share>& shares) {
  Known& known = known_.try_emplace(memory.id, memory.allocation.base).first->second;
  if (std::exchange(known.plan, plans_) != plans_) {
    known.share = static_cast<uint32_t>(shares.size());
    shares.push_back({memory, &known});
  }
  return known.share;
}

void Exports::chooseNamed(Runtime& runtime, std::vector<Share>& shares, std::vector<Named>& named) {
  const auto now = loop::Clock::now();
  if (now >= reviewAt_) review(runtime, now);
  size_t added = 0;
  named.reserve(shares.size() - 1);
  for (Share& share : std::span(shares).subspan(1)) {
    if (share.bytes < tuning::kSmallestMappedShare) continue;
    Known& known = *share.known;
    if (now - std::exchange(known.sentAt, now) >= tuning::kRepeatTime) known.sendsInARow = 0;
    const bool repeated = ++known.sendsInARow >= tuning::kSendsBeforeMapping;
    if (known.refused || (!repeated && share.bytes < tuning::kShareMappedAtOnce)) continue;
    if (!known.handle) {
      if (added == 0 && now >= pausedUntil_) review(runtime, now);
      if (now < pausedUntil_ || added == tuning::kNewMappingsPerChunk ||
          named_ == tuning::kMappingsPerPipe) {
        continue;
      }
      IpcHandle handle;
      known.refused = static_cast<bool>(runtime.exportHandle(share.memory, handle));
      if (known.refused) continue;
      known.handle = handle;
      named_++;
      added++;
    }
    named.push_back({share.memory.id, *known.handle});
    share.source = static_cast<uint32_t>(named.size());
  }
}

// Forgets old entries, and pauses if memory that the peer may have mapped was freed. A sender that
// frees what it sends would otherwise have ever more of it held by the peer.
void Exports::review(Runtime& runtime, loop::Clock::time_point now) {
  reviewAt_ = now + tuning::kChurnPause;
  std::erase_if(known_, [&](const auto& entry) {
    const auto& [id, known] = entry;
    if (known.plan == plans_) return false;
    const bool old = now - known.sentAt > tuning::kChurnPause;
    if (!known.handle) return old;
    Memory memory;
    const bool freed = !old && (runtime.inspect(known.base, memory) || memory.id != id);
    if (freed) pausedUntil_ = now + tuning::kChurnPause;
    if (old || freed) named_--;
    return old || freed;
  });
}

}  // namespace tensorpipe::gpu
