#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include <tensorpipe/common/fifo.h>
#include <tensorpipe/transport/ibv/bell.h>
#include <tensorpipe/transport/ibv/port.h>

namespace tensorpipe::transport::ibv {

// What the other end must know to connect to a queue pair.
struct QueuePairAddress {
  uint32_t number = 0;
  uint32_t firstPacket = 0;
  // How many RDMA reads it serves at a time.
  uint8_t reads = 0;

  NOP_STRUCTURE(QueuePairAddress, number, firstPacket, reads);
};

// One work request.
struct Work {
  ibv_wr_opcode opcode;
  uint64_t local = 0;
  uint32_t length = 0;
  uint32_t localKey = 0;
  uint64_t remote = 0;
  uint32_t remoteKey = 0;
  uint32_t immediate = 0;
};

// A reliable connection with a completion queue of its own, so that nothing that goes wrong on it
// reaches another. It never has more work outstanding than that queue holds. The first error
// sticks, and stops the device. Destroy it before the memory of its work.
class QueuePair final : private Bell::Hearer {
 public:
  enum class Use { kReads, kStream };

  // What the peer sent with an immediate value.
  struct Arrival {
    bool wrote;
    uint32_t immediate;
  };

  QueuePair() = default;
  QueuePair(const QueuePair&) = delete;
  QueuePair& operator=(const QueuePair&) = delete;
  ~QueuePair();

  // With no engine, it can only be polled.
  Error create(std::shared_ptr<Domain> domain, Use use, loop::Engine* engine);
  QueuePairAddress address() const;
  Error connect(const Port& port, const PortAddress& peerPort, const QueuePairAddress& peer);

  const std::shared_ptr<Domain>& domain() const { return domain_; }
  const Port& port() const { return port_; }
  uint32_t largestMessage() const { return largestMessage_; }
  const Error& error() const { return error_; }

  // Requests complete in order.
  uint64_t posted() const { return posted_; }
  uint64_t completed() const { return completed_; }
  size_t room() const { return error_ ? 0 : sendDepth_ - (posted_ - completed_); }

  // Each needs room. A batch takes one call to the device, and raises one completion.
  void post(std::span<const Work> batch);
  void bind(ibv_mw* window, const ibv_mw_bind_info& target);

  // Takes in every completion. The result is valid until the next call.
  std::span<const Arrival> poll();

  // Has the next completion call `onActivity`, which may destroy this. Poll afterwards: one may
  // have come just before.
  void arm();
  std::function<void()> onActivity;

  // Gives up all outstanding work.
  void fail(const Error& error);

 private:
  Error createPair();
  void take(const ibv_wc& completion);
  void postReceives(uint32_t count);
  void onRing() override;
  void onBellBroken(const Error& error) override;

  std::shared_ptr<Domain> domain_;
  std::shared_ptr<Bell> bell_;
  Owned<ibv_cq> queue_;
  Owned<ibv_qp> pair_;
  Port port_;
  uint32_t firstPacket_ = 0;
  uint32_t sendDepth_ = 0;
  uint32_t receiveDepth_ = 0;
  uint32_t inlineBytes_ = 0;
  uint32_t largestMessage_ = 0;

  Error error_;
  bool armed_ = false;
  uint64_t posted_ = 0;
  uint64_t completed_ = 0;
  // What posted_ was after each batch that is outstanding.
  Fifo<uint64_t> batchEnds_;
  std::vector<Arrival> arrivals_;
  std::vector<std::pair<ibv_send_wr, ibv_sge>> requests_;
};

}  // namespace tensorpipe::transport::ibv
