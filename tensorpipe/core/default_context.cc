// makeContext: the one place in the core that knows every backend.
#include <array>
#include <atomic>

#include <tensorpipe/channel/basic/factory.h>
#include <tensorpipe/channel/cma/factory.h>
#include <tensorpipe/channel/mpt/factory.h>
#include <tensorpipe/channel/xth/factory.h>
#include <tensorpipe/config.h>
#include <tensorpipe/core/access.h>
#include <tensorpipe/core/context_state.h>
#include <tensorpipe/transport/ibv/factory.h>
#include <tensorpipe/transport/shm/factory.h>
#include <tensorpipe/transport/uv/factory.h>

namespace tensorpipe {

namespace {

using RegisterBackends = void (*)(Context&);

// One for each GPU runtime, and some to spare.
std::array<std::atomic<RegisterBackends>, 8> furtherBackends;

}  // namespace

bool detail::addDefaultBackends(RegisterBackends registerBackends) {
  for (auto& slot : furtherBackends) {
    RegisterBackends present = nullptr;
    if (slot.compare_exchange_strong(present, registerBackends) || present == registerBackends)
      return true;
  }
  return false;
}

std::shared_ptr<Context> detail::makeDefaultContext(ContextOptions opts) {
  auto context = core::Access::makeHandle<Context>(std::move(opts));
  core::Access::stateOf(*context).makeKeys();
  context->registerTransport(0, "uv", transport::uv::create());
#if TENSORPIPE_HAS_IBV_TRANSPORT
  context->registerTransport(100, "ibv", transport::ibv::create());
#endif
#if TENSORPIPE_HAS_SHM_TRANSPORT
  context->registerTransport(200, "shm", transport::shm::create());
#endif
  context->registerChannel(0, "basic", channel::basic::create());
  context->registerChannel(100, "mpt", channel::mpt::create({}, {}));
#if TENSORPIPE_HAS_CMA_CHANNEL
  context->registerChannel(200, "cma", channel::cma::create());
#endif
  context->registerChannel(300, "xth", channel::xth::create());
  for (const RegisterBackends registerBackends : furtherBackends) {
    if (registerBackends) registerBackends(*context);
  }
  return context;
}

}  // namespace tensorpipe
