#include <tests/rdma/bend.h>

namespace tensorpipe::test {
namespace {

template <auto kCall>
void failOnDemand(const char* name, const std::function<bool(const char*)>& fails) {
  bend(kCall, [name, fails](auto original, auto... arguments) {
    using Result = decltype(original(arguments...));
    if (!fails(name)) return original(arguments...);
    errno = ENOMEM;
    if constexpr (std::is_pointer_v<Result>) {
      return Result{nullptr};
    } else {
      return Result{std::is_same_v<Result, ssize_t> ? -ENOMEM : ENOMEM};
    }
  });
}

template <auto kMake, auto kFree>
void countInto(std::atomic<int>& live) {
  bend(kMake, [&live](auto original, auto... arguments) {
    auto* object = original(arguments...);
    if (object) live++;
    return object;
  });
  bend(kFree, [&live](auto original, auto* object) {
    const int result = original(object);
    if (result == 0) live--;
    return result;
  });
}

}  // namespace

void bendLimits(const std::function<void(const std::string&, ibv_device_attr&)>& change) {
  bend(&Verbs::queryDevice, [change](auto original, ibv_context* context, ibv_device_attr* limits) {
    const int result = original(context, limits);
    change(context->device->name, *limits);
    return result;
  });
}

void failSetupCalls(const std::function<bool(const char*)>& fails) {
  failOnDemand<&Verbs::getDeviceList>("ibv_get_device_list", fails);
  failOnDemand<&Verbs::openDevice>("ibv_open_device", fails);
  failOnDemand<&Verbs::queryDevice>("ibv_query_device", fails);
  failOnDemand<&Verbs::queryPort>("ibv_query_port", fails);
  failOnDemand<&Verbs::queryGidTable>("ibv_query_gid_table", fails);
  failOnDemand<&Verbs::allocPd>("ibv_alloc_pd", fails);
  failOnDemand<&Verbs::regMr>("ibv_reg_mr", fails);
  failOnDemand<&Verbs::createCompChannel>("ibv_create_comp_channel", fails);
  failOnDemand<&Verbs::createCq>("ibv_create_cq", fails);
  failOnDemand<&Verbs::createQp>("ibv_create_qp", fails);
  failOnDemand<&Verbs::modifyQp>("ibv_modify_qp", fails);
}

const std::atomic<int>& countObjects() {
  static std::atomic<int> live{0};
  countInto<&Verbs::openDevice, &Verbs::closeDevice>(live);
  countInto<&Verbs::allocPd, &Verbs::deallocPd>(live);
  countInto<&Verbs::regMr, &Verbs::deregMr>(live);
  countInto<&Verbs::allocMw, &Verbs::deallocMw>(live);
  countInto<&Verbs::createCompChannel, &Verbs::destroyCompChannel>(live);
  countInto<&Verbs::createCq, &Verbs::destroyCq>(live);
  countInto<&Verbs::createQp, &Verbs::destroyQp>(live);
  return live;
}

}  // namespace tensorpipe::test
