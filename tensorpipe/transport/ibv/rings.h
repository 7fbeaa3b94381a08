#pragma once

#include <memory>
#include <vector>

#include <tensorpipe/transport/ibv/queue_pair.h>

namespace tensorpipe::transport::ibv {

// Where a peer may write.
struct InboxAddress {
  uint64_t address = 0;
  uint32_t key = 0;
  uint32_t size = 0;

  NOP_STRUCTURE(InboxAddress, address, key, size);
};

// A byte stream over a queue pair. Bytes are copied into a ring, the outbox, and go by RDMA write
// to the peer's ring, its inbox. Each write carries its length as the immediate value, and an empty
// send gives back room that has been read. Nothing in the inbox steers this side.
class Rings {
 public:
  explicit Rings(std::unique_ptr<QueuePair> pair) : pair_(std::move(pair)) {}

  Error allocate();
  InboxAddress inbox() const;
  // Nothing is sent before this.
  Error aimAt(const InboxAddress& inbox);
  bool aimed() const { return peer_.size > 0; }

  QueuePair& pair() const { return *pair_; }

  // Takes in completions, and sends what they have made room for.
  void pump();
  size_t write(Pieces pieces);
  size_t read(Pieces pieces);

  size_t readable() const { return received_ - consumed_; }
  size_t writable() const { return aimed() ? outbox_.size() - undelivered() : 0; }
  size_t undelivered() const { return written_ - delivered_; }

  // Bytes so far.
  uint64_t written() const { return written_; }
  uint64_t received() const { return received_; }
  // The peer's own word on what it has received.
  void confirm(uint64_t received);

 private:
  struct Batch {
    uint64_t requests;
    uint64_t bytes;
  };

  void send();

  PinnedBuffer inbox_;
  PinnedBuffer outbox_;
  const std::unique_ptr<QueuePair> pair_;
  InboxAddress peer_;

  // Positions in the outgoing stream, each at most the one before.
  uint64_t written_ = 0;
  uint64_t sent_ = 0;
  uint64_t delivered_ = 0;
  // What the peer has read and given back.
  uint64_t peerFreed_ = 0;
  // Positions in the incoming stream.
  uint64_t received_ = 0;
  uint64_t consumed_ = 0;
  uint64_t freed_ = 0;

  // Where each outstanding batch ends.
  Fifo<Batch> batches_;
  std::vector<Work> work_;
};

}  // namespace tensorpipe::transport::ibv
