#include <tensorpipe/transport/ibv/queue_pair.h>

#include <arpa/inet.h>

#include <algorithm>
#include <cstring>

#include <tensorpipe/os/system.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::transport::ibv {
namespace {

// The id of every receive. That of any other request is its number, from 1.
constexpr uint64_t kReceiveId = 0;
constexpr uint32_t kPacketNumberBytes = 3;
constexpr uint32_t kSmallestPacket = 256;
// Verbs codes: a receiver with no receive posted is asked again every 0.64 ms, without end.
constexpr uint8_t kNotReadyPause = 12;
constexpr uint8_t kNotReadyRetries = 7;

uint8_t readsWithin(int limit) {
  return static_cast<uint8_t>(std::min(limit, 128));
}

}  // namespace

QueuePair::~QueuePair() {
  if (bell_) bell_->remove(*this);
  if (!pair_) return;
  fail(describe<IbvError>("the queue pair is closed"));
  poll();
}

Error QueuePair::create(std::shared_ptr<Domain> domain, Use use, loop::Engine* engine) {
  domain_ = std::move(domain);
  const ibv_device_attr& limits = domain_->nic->limits;
  const auto deepest = static_cast<uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe / 2));
  if (deepest < 2) return describe<IbvError>("its queues hold fewer than two requests");
  if (limits.max_qp_rd_atom < 1 || limits.max_qp_init_rd_atom < 1) {
    return describe<IbvError>("it does no RDMA reads");
  }
  sendDepth_ = std::min(tuning::kIbvSendDepth, deepest);
  if (use == Use::kStream) {
    receiveDepth_ = std::min(tuning::kIbvReceiveDepth, deepest);
    inlineBytes_ = tuning::kIbvInlineBytes;
  }

  // Stray packets of an earlier connection with the same number must not fit in.
  std::string random;
  if (Error error = os::randomBytes(kPacketNumberBytes, random)) return error;
  for (const char byte : random) firstPacket_ = firstPacket_ << 8 | static_cast<uint8_t>(byte);

  if (engine) {
    if (Error error = Bell::of(*engine, domain_->nic, bell_)) return error;
    bell_->add(*this);
  }
  ibv_cq* queue =
      verbs().createCq(domain_->nic->context.get(), static_cast<int>(sendDepth_ + receiveDepth_),
                       static_cast<Hearer*>(this), bell_ ? bell_->channel() : nullptr, 0);
  if (Error error = adopt("ibv_create_cq", queue, queue_)) return error;

  // No query tells how many inline bytes a device takes.
  if (inlineBytes_ > 0 && !createPair()) return {};
  inlineBytes_ = 0;
  return createPair();
}

Error QueuePair::createPair() {
  ibv_qp_init_attr wanted{.send_cq = queue_.get(),
                          .recv_cq = queue_.get(),
                          .cap = {.max_send_wr = sendDepth_,
                                  .max_recv_wr = std::max(receiveDepth_, 1U),
                                  .max_send_sge = 1,
                                  .max_recv_sge = 1,
                                  .max_inline_data = inlineBytes_},
                          .qp_type = IBV_QPT_RC};
  return adopt("ibv_create_qp", verbs().createQp(domain_->handle.get(), &wanted), pair_);
}

QueuePairAddress QueuePair::address() const {
  return {pair_->qp_num, firstPacket_, readsWithin(domain_->nic->limits.max_qp_rd_atom)};
}

Error QueuePair::connect(const Port& port, const PortAddress& peerPort,
                         const QueuePairAddress& peer) {
  if (peerPort.mtu < IBV_MTU_256 || peerPort.largestMessage < kSmallestPacket || peer.reads == 0) {
    return describe<ProtocolError>("the peer's RDMA port has impossible limits");
  }
  port_ = port;
  largestMessage_ = std::min(port.address.largestMessage, peerPort.largestMessage);

  ibv_qp_attr to{};
  const auto enter = [&](ibv_qp_state state, int fields) {
    to.qp_state = state;
    return check("ibv_modify_qp", verbs().modifyQp(pair_.get(), &to, IBV_QP_STATE | fields));
  };

  to.port_num = port.number;
  to.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  if (Error error = enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)) {
    return error;
  }
  postReceives(receiveDepth_);
  if (error_) return error_;

  to.path_mtu = static_cast<ibv_mtu>(std::min(port.address.mtu, peerPort.mtu));
  to.dest_qp_num = peer.number;
  to.rq_psn = peer.firstPacket;
  to.max_dest_rd_atomic = address().reads;
  to.min_rnr_timer = kNotReadyPause;
  to.ah_attr = {.grh = {.sgid_index = port.gidIndex,
                        .hop_limit = UINT8_MAX,
                        .traffic_class = port.traffic.trafficClass},
                .dlid = peerPort.lid,
                .sl = port.traffic.serviceLevel,
                .is_global = 1,
                .port_num = port.number};
  std::memcpy(to.ah_attr.grh.dgid.raw, peerPort.gid.data(), peerPort.gid.size());
  if (Error error =
          enter(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)) {
    return error;
  }

  to.sq_psn = firstPacket_;
  to.timeout = port.traffic.timeout;
  to.retry_cnt = tuning::kIbvRetries;
  to.rnr_retry = kNotReadyRetries;
  to.max_rd_atomic = std::min(peer.reads, readsWithin(domain_->nic->limits.max_qp_init_rd_atom));
  return enter(IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                IBV_QP_MAX_QP_RD_ATOMIC);
}

void QueuePair::post(std::span<const Work> batch) {
  if (batch.empty() || error_) return;
  requests_.resize(batch.size());
  for (size_t index = 0; index < batch.size(); index++) {
    const Work& work = batch[index];
    const bool last = index + 1 == batch.size();
    auto& [request, piece] = requests_[index];
    piece = {work.local, work.length, work.localKey};
    request = {.wr_id = ++posted_,
               .next = last ? nullptr : &requests_[index + 1].first,
               .sg_list = &piece,
               .num_sge = work.length > 0 ? 1 : 0,
               .opcode = work.opcode};
    if (last) request.send_flags |= IBV_SEND_SIGNALED;
    if (work.opcode != IBV_WR_RDMA_READ && work.length > 0 && work.length <= inlineBytes_) {
      request.send_flags |= IBV_SEND_INLINE;
    }
    request.imm_data = htonl(work.immediate);
    request.wr.rdma = {work.remote, work.remoteKey};
  }
  batchEnds_.push(posted_);
  ibv_send_wr* refused = nullptr;
  fail(check("ibv_post_send", verbs().postSend(pair_.get(), &requests_[0].first, &refused)));
}

void QueuePair::bind(ibv_mw* window, const ibv_mw_bind_info& target) {
  if (error_) return;
  ibv_mw_bind request{.wr_id = ++posted_, .send_flags = IBV_SEND_SIGNALED, .bind_info = target};
  batchEnds_.push(posted_);
  fail(check("ibv_bind_mw", verbs().bindMw(pair_.get(), window, &request)));
}

// Receives only carry an immediate value, so they need no memory.
void QueuePair::postReceives(uint32_t count) {
  if (count == 0 || error_) return;
  std::array<ibv_recv_wr, tuning::kIbvReceiveDepth> chain;
  for (uint32_t index = 0; index < count; index++) {
    chain[index] = {.wr_id = kReceiveId, .next = index + 1 < count ? &chain[index + 1] : nullptr};
  }
  ibv_recv_wr* refused = nullptr;
  fail(check("ibv_post_recv", verbs().postRecv(pair_.get(), chain.data(), &refused)));
}

std::span<const QueuePair::Arrival> QueuePair::poll() {
  arrivals_.clear();
  std::array<ibv_wc, 32> completions;
  constexpr int kAtOnce = completions.size();
  int count = kAtOnce;
  while (count == kAtOnce) {
    count = verbs().pollCq(queue_.get(), kAtOnce, completions.data());
    if (count < 0) fail(describe<IbvError>("ibv_poll_cq failed"));
    for (int index = 0; index < count; index++) take(completions[index]);
  }
  postReceives(static_cast<uint32_t>(arrivals_.size()));
  return arrivals_;
}

void QueuePair::take(const ibv_wc& completion) {
  // A failed completion has no valid opcode.
  if (completion.status != IBV_WC_SUCCESS) {
    if (error_) return;
    return fail(describe<IbvError>("an RDMA request on ", port_.address.label,
                                   " failed: ", verbs().wcStatusStr(completion.status)));
  }
  const bool wrote = completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  if (completion.wr_id == kReceiveId && arrivals_.size() < receiveDepth_ &&
      (wrote || completion.opcode == IBV_WC_RECV) && (completion.wc_flags & IBV_WC_WITH_IMM)) {
    arrivals_.push_back({wrote, ntohl(completion.imm_data)});
  } else if (!batchEnds_.empty() && completion.wr_id == batchEnds_.front()) {
    completed_ = batchEnds_.pop();
  } else {
    // It may stand for an arrival, and then those after it would leave a gap in the stream.
    receiveDepth_ = 0;
    fail(describe<IbvError>("an unexpected completion came from ", port_.address.label));
  }
}

void QueuePair::arm() {
  if (armed_ || error_) return;
  armed_ = true;
  fail(check("ibv_req_notify_cq", verbs().reqNotifyCq(queue_.get(), 0)));
}

void QueuePair::fail(const Error& error) {
  if (!error || error_) return;
  error_ = error;
  ibv_qp_attr to{.qp_state = IBV_QPS_ERR};
  // If this fails too, destroying the pair still stops the device.
  verbs().modifyQp(pair_.get(), &to, IBV_QP_STATE);
}

void QueuePair::onRing() {
  armed_ = false;
  // A copy, because the call may destroy this.
  if (const auto notify = onActivity) notify();
}

void QueuePair::onBellBroken(const Error& error) {
  fail(error);
  onRing();
}

}  // namespace tensorpipe::transport::ibv
