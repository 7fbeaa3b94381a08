// libibverbs, loaded at run time.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <string_view>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/fd.h>
#include <tensorpipe/transport/ibv/error.h>

namespace tensorpipe::transport::ibv {

// Every verbs call that the library makes.
struct Verbs {
  decltype(&ibv_get_device_list) getDeviceList;
  decltype(&ibv_free_device_list) freeDeviceList;
  decltype(&ibv_open_device) openDevice;
  decltype(&ibv_close_device) closeDevice;
  decltype(&ibv_query_device) queryDevice;
  int (*queryPort)(ibv_context*, uint8_t, ibv_port_attr*);
  decltype(&_ibv_query_gid_table) queryGidTable;
  decltype(&ibv_alloc_pd) allocPd;
  decltype(&ibv_dealloc_pd) deallocPd;
  decltype(&ibv_reg_mr) regMr;
  decltype(&ibv_dereg_mr) deregMr;
  decltype(&ibv_create_comp_channel) createCompChannel;
  decltype(&ibv_destroy_comp_channel) destroyCompChannel;
  decltype(&ibv_create_cq) createCq;
  decltype(&ibv_destroy_cq) destroyCq;
  decltype(&ibv_get_cq_event) getCqEvent;
  decltype(&ibv_ack_cq_events) ackCqEvents;
  decltype(&ibv_create_qp) createQp;
  decltype(&ibv_modify_qp) modifyQp;
  decltype(&ibv_destroy_qp) destroyQp;
  decltype(&ibv_wc_status_str) wcStatusStr;

  // Null in older releases.
  ibv_mr* (*regDmabufMr)(ibv_pd*, uint64_t offset, size_t, uint64_t address, int fd, int access);
  int (*isForkInitialized)();

  // The header defines these, as jumps into the device's driver.
  decltype(&ibv_post_send) postSend;
  decltype(&ibv_post_recv) postRecv;
  decltype(&ibv_poll_cq) pollCq;
  decltype(&ibv_req_notify_cq) reqNotifyCq;
  decltype(&ibv_alloc_mw) allocMw;
  decltype(&ibv_bind_mw) bindMw;
  decltype(&ibv_dealloc_mw) deallocMw;
};

// Loads the library, the first time.
Error loadVerbs();
// Only after loadVerbs has succeeded.
Verbs& verbs();

// The failure of a verbs call. It names the limit on locked memory if that may be the cause.
Error verbsError(std::string_view call, int code = errno);

// How much memory this process may register, unless there is no limit.
std::optional<size_t> lockableBytes();

// Frees a verbs object, but not in a forked child: there it is still the parent's.
class Release {
 public:
  template <class T>
  void operator()(T* object) const {
    if (generation_ == os::forkGeneration()) destroy(object);
  }

 private:
  static void destroy(ibv_device** list) { verbs().freeDeviceList(list); }
  static void destroy(ibv_context* context) { verbs().closeDevice(context); }
  static void destroy(ibv_pd* domain) { verbs().deallocPd(domain); }
  static void destroy(ibv_mr* region) { verbs().deregMr(region); }
  static void destroy(ibv_mw* window) { verbs().deallocMw(window); }
  static void destroy(ibv_comp_channel* channel) { verbs().destroyCompChannel(channel); }
  static void destroy(ibv_cq* queue) { verbs().destroyCq(queue); }
  static void destroy(ibv_qp* pair) { verbs().destroyQp(pair); }

  unsigned generation_ = os::forkGeneration();
};

template <class T>
using Owned = std::unique_ptr<T, Release>;

// Takes what `call` has just returned, which is null on failure.
template <class T>
Error adopt(std::string_view call, T* object, Owned<T>& owned) {
  if (object == nullptr) return verbsError(call);
  owned = Owned<T>(object);
  return {};
}

// For a call that returns zero, or else an error code or -1.
inline Error check(std::string_view call, int result) {
  return result == 0 ? Error() : verbsError(call, result > 0 ? result : errno);
}

inline uint64_t addressOf(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

}  // namespace tensorpipe::transport::ibv
