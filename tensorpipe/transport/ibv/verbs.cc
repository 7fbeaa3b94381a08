#include <tensorpipe/transport/ibv/verbs.h>

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <system_error>

#include <tensorpipe/os/library.h>

namespace tensorpipe::transport::ibv {
namespace {

Error load(Verbs& table) {
  os::Library library;
  if (Error error = os::Library::open("libibverbs.so.1", library)) {
    return describe<IbvError>("libibverbs is not installed: ", error.what());
  }
  Error missing;
  const auto need = [&](const char* name, auto& function) {
    if (!missing) missing = library.find(name, function);
  };
  need("ibv_get_device_list", table.getDeviceList);
  need("ibv_free_device_list", table.freeDeviceList);
  need("ibv_open_device", table.openDevice);
  need("ibv_close_device", table.closeDevice);
  need("ibv_query_device", table.queryDevice);
  need("ibv_query_port", table.queryPort);
  need("_ibv_query_gid_table", table.queryGidTable);
  need("ibv_alloc_pd", table.allocPd);
  need("ibv_dealloc_pd", table.deallocPd);
  need("ibv_reg_mr", table.regMr);
  need("ibv_dereg_mr", table.deregMr);
  need("ibv_create_comp_channel", table.createCompChannel);
  need("ibv_destroy_comp_channel", table.destroyCompChannel);
  need("ibv_create_cq", table.createCq);
  need("ibv_destroy_cq", table.destroyCq);
  need("ibv_get_cq_event", table.getCqEvent);
  need("ibv_ack_cq_events", table.ackCqEvents);
  need("ibv_create_qp", table.createQp);
  need("ibv_modify_qp", table.modifyQp);
  need("ibv_destroy_qp", table.destroyQp);
  need("ibv_wc_status_str", table.wcStatusStr);
  if (missing) return describe<IbvError>("rdma-core 32 or later is needed: ", missing.what());

  (void)library.find("ibv_reg_dmabuf_mr", table.regDmabufMr);
  (void)library.find("ibv_is_fork_initialized", table.isForkInitialized);

  table.postSend = ibv_post_send;
  table.postRecv = ibv_post_recv;
  table.pollCq = ibv_poll_cq;
  table.reqNotifyCq = ibv_req_notify_cq;
  table.allocMw = ibv_alloc_mw;
  table.bindMw = ibv_bind_mw;
  table.deallocMw = ibv_dealloc_mw;
  return {};
}

bool mayLockAnyAmount() {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  return syscall(SYS_capget, &header, sets) == 0 &&
         (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

std::optional<size_t> lockLimit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return {};
  return limit.rlim_cur;
}

}  // namespace

Verbs& verbs() {
  static Verbs table{};
  return table;
}

Error loadVerbs() {
  // Never destroyed: an engine may still run while the process exits.
  static const Error& result = *new Error(load(verbs()));
  return result;
}

Error verbsError(std::string_view call, int code) {
  std::string text = concat(call, ": ", std::generic_category().message(code));
  if (const auto limit = lockLimit(); limit && (code == ENOMEM || code == EPERM)) {
    text += concat(" (RLIMIT_MEMLOCK is ", *limit / 1024, " KiB; raise it with ulimit -l)");
  }
  return makeError<IbvError>(std::move(text));
}

std::optional<size_t> lockableBytes() {
  const auto limit = lockLimit();
  return limit && !mayLockAnyAmount() ? limit : std::nullopt;
}

}  // namespace tensorpipe::transport::ibv
