// Echoes and streams on UCX's tagged messages: one spinning thread a side, sizes known in advance.

#include <ucp/api/ucp.h>

#include "slot.h"

namespace compare {
namespace {

using Requests = std::vector<void*>;

class Link {
 public:
  explicit Link(const Line& peer) {
    ucp_params_t features{};
    features.field_mask = UCP_PARAM_FIELD_FEATURES;
    features.features = UCP_FEATURE_TAG;
    const ucp_worker_params_t defaults{};
    ucp_context_h context = nullptr;
    ucp_address_t* address = nullptr;
    size_t length = 0;
    if (ucp_init(&features, nullptr, &context) != UCS_OK ||
        ucp_worker_create(context, &defaults, &worker_) != UCS_OK ||
        ucp_worker_get_address(worker_, &address, &length) != UCS_OK) {
      fail("UCX did not start");
    }
    peer.send({reinterpret_cast<char*>(address), length});
    const std::string remote = peer.receive();
    ucp_ep_params_t target{};
    target.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    target.address = reinterpret_cast<const ucp_address_t*>(remote.data());
    if (ucp_ep_create(worker_, &target, &endpoint_) != UCS_OK) fail("UCX did not connect");
  }

  void send(const Slot& slot, Requests& requests) {
    for (size_t index = 0; index < slot.tensors(); index++) {
      keep(ucp_tag_send_nbx(endpoint_, slot.data(index), slot.size(index), 1, &plain_), requests);
    }
  }

  // UCX takes no stream, so it would not wait for the stamps itself.
  void sendStamped(const Slot& slot, Requests& requests) {
    device::finishCopies();
    send(slot, requests);
  }

  void receive(const Slot& slot, Requests& requests) {
    for (size_t index = 0; index < slot.tensors(); index++) {
      keep(ucp_tag_recv_nbx(worker_, slot.data(index), slot.size(index), 1, ~0UL, &plain_),
           requests);
    }
  }

  void wait(Requests& requests) {
    for (void* request : requests) {
      while (ucp_request_check_status(request) == UCS_INPROGRESS) ucp_worker_progress(worker_);
      ucp_request_free(request);
    }
    requests.clear();
  }

  // The peer may still need our acknowledgements.
  void linger() {
    for (const double until = now() + 0.03; now() < until;) ucp_worker_progress(worker_);
  }

 private:
  static void keep(void* request, Requests& requests) {
    if (UCS_PTR_IS_ERR(request)) fail("a UCX transfer failed");
    if (request != nullptr) requests.push_back(request);
  }

  ucp_worker_h worker_ = nullptr;
  ucp_ep_h endpoint_ = nullptr;
  ucp_request_param_t plain_{};
};

void serve(const Case& c, const Line& client) {
  const bool stream = c.mode == "stream";
  const std::vector<Slot> slots = makeSlots(c, stream ? c.shape.window() : 1);
  std::vector<Requests> requests(slots.size());
  Link link(client);
  Meter meter = Meter::forStream(c);
  for (size_t index = 0; index < slots.size(); index++) link.receive(slots[index], requests[index]);
  for (uint64_t sequence = 0;; sequence++) {
    const size_t index = sequence % slots.size();
    link.wait(requests[index]);
    if (!slots[index].verifyUnlessLast(sequence)) break;
    if (stream) {
      meter.tick();
    } else {
      link.send(slots[index], requests[index]);
      link.wait(requests[index]);
    }
    link.receive(slots[index], requests[index]);
  }
  link.linger();
  if (stream) report(meter.meanGap());
  client.barrier();
}

void drive(const Case& c, const Line& server) {
  const bool stream = c.mode == "stream";
  std::vector<Slot> slots = makeSlots(c, stream ? c.shape.window() : 2);
  std::vector<Requests> requests(slots.size());
  Link link(server);
  Meter meter = stream ? Meter::forStream(c) : Meter(c.seconds);
  for (uint64_t sequence = 0;; sequence++) {
    const size_t index = sequence % slots.size();
    link.wait(requests[index]);
    if (sequence >= slots.size()) meter.tick();
    if (meter.enough()) {
      slots[index].stampLast();
      link.sendStamped(slots[index], requests[index]);
      break;
    }
    slots[index].stamp(sequence);
    link.sendStamped(slots[index], requests[index]);
    if (stream) continue;
    link.receive(slots[1 - index], requests[index]);
    link.wait(requests[index]);
    slots[1 - index].verify(sequence);
  }
  for (Requests& pending : requests) link.wait(pending);
  link.linger();
  if (!stream) report(meter.medianGap() / 2);
  server.barrier();
}

}  // namespace
}  // namespace compare

int main(int argc, char** argv) {
  using namespace compare;
  const Case c = Case::parse(argc, argv);
  if (c.mode != "echo" && c.mode != "stream") fail("no such mode: " + c.mode);
  std::string transports = c.tcp ? "tcp" : "sm,self";
  if (device::kIsGpu) transports += c.tcp ? ",cuda_copy" : ",cuda_copy,cuda_ipc";
  setenv("UCX_TLS", transports.c_str(), 1);
  if (c.tcp) setenv("UCX_NET_DEVICES", "lo", 1);
  runSides(
      c, 1, [&](const std::vector<Line>& clients) { serve(c, clients[0]); },
      [&](const Line& server) { drive(c, server); });
}
