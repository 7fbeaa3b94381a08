#include <tensorpipe/transport/ibv/rings.h>

#include <algorithm>

#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::transport::ibv {

Error Rings::allocate() {
  // Leave most of a small allowance to other pipes, and to tensors.
  const size_t share = lockableBytes().value_or(SIZE_MAX) / 64;
  Error error;
  for (const size_t size : tuning::kIbvRingBytes) {
    if (size > share && size != tuning::kIbvRingBytes.back()) continue;
    error =
        inbox_.allocate(pair_->domain(), size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    if (!error) error = outbox_.allocate(pair_->domain(), size, 0);
    if (!error) break;
  }
  return error;
}

InboxAddress Rings::inbox() const {
  return {addressOf(inbox_.data()), inbox_.remoteKey(), static_cast<uint32_t>(inbox_.size())};
}

Error Rings::aimAt(const InboxAddress& inbox) {
  if (inbox.size == 0) return describe<ProtocolError>("the peer's RDMA ring is empty");
  peer_ = inbox;
  return {};
}

void Rings::pump() {
  for (const auto [wrote, bytes] : pair_->poll()) {
    if (bytes > (wrote ? inbox_.size() - (received_ - freed_) : sent_ - peerFreed_)) {
      return pair_->fail(describe<ProtocolError>("the peer overran an RDMA ring"));
    }
    (wrote ? received_ : peerFreed_) += bytes;
  }
  while (!batches_.empty() && batches_.front().requests <= pair_->completed()) {
    confirm(batches_.pop().bytes);
  }
  send();
}

void Rings::confirm(uint64_t received) {
  delivered_ = std::clamp(received, delivered_, sent_);
}

size_t Rings::write(Pieces pieces) {
  const uint64_t start = written_;
  Cursor cursor(pieces);
  while (!cursor.atEnd() && writable() > 0) {
    const size_t offset = written_ % outbox_.size();
    const size_t step = std::min({writable(), outbox_.size() - offset, tuning::kIbvRingStep});
    written_ += cursor.drain(outbox_.data() + offset, step);
    send();
  }
  return written_ - start;
}

size_t Rings::read(Pieces pieces) {
  const uint64_t start = consumed_;
  Cursor cursor(pieces);
  while (!cursor.atEnd() && readable() > 0) {
    const size_t offset = consumed_ % inbox_.size();
    consumed_ += cursor.fill(inbox_.data() + offset, std::min(readable(), inbox_.size() - offset));
  }
  send();
  return consumed_ - start;
}

void Rings::send() {
  if (!aimed()) return;
  work_.clear();
  const size_t room = pair_->room();
  if (room > 0 && consumed_ - freed_ >= inbox_.size() / 4) {
    work_.push_back(
        {.opcode = IBV_WR_SEND_WITH_IMM, .immediate = static_cast<uint32_t>(consumed_ - freed_)});
    freed_ = consumed_;
  }
  while (work_.size() < room && sent_ < written_ && sent_ - peerFreed_ < peer_.size) {
    const uint64_t from = sent_ % outbox_.size();
    const uint64_t to = sent_ % peer_.size;
    const auto length = static_cast<uint32_t>(
        std::min<uint64_t>({written_ - sent_, peer_.size - (sent_ - peerFreed_),
                            outbox_.size() - from, peer_.size - to, pair_->largestMessage()}));
    work_.push_back({IBV_WR_RDMA_WRITE_WITH_IMM, addressOf(outbox_.data()) + from, length,
                     outbox_.localKey(), peer_.address + to, peer_.key, length});
    sent_ += length;
  }
  if (work_.empty()) return;
  pair_->post(work_);
  batches_.push({pair_->posted(), sent_});
}

}  // namespace tensorpipe::transport::ibv
