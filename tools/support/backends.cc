#include <tools/support/backends.h>

#include <tools/support/gpu_vendor.h>
#include <tools/support/program.h>

namespace tensorpipe::tools {
namespace {

const std::map<std::string, std::shared_ptr<transport::Context> (*)()> kTransports = {
    {"uv", [] { return transport::uv::create(); }},
#if TENSORPIPE_HAS_SHM_TRANSPORT
    {"shm", [] { return transport::shm::create(); }},
#endif
#if TENSORPIPE_HAS_IBV_TRANSPORT
    {"ibv", [] { return transport::ibv::create(); }},
#endif
};

const std::map<std::string, GpuVendor>& gpuVendors() {
  static const std::map<std::string, GpuVendor> vendors = {
#ifdef TP_PROGRAM_CUDA
      {kCudaDeviceType, cudaVendor()},
#endif
#ifdef TP_PROGRAM_HIP
      {kHipDeviceType, hipVendor()},
#endif
  };
  return vendors;
}

template <class Factories, class... Arguments>
auto createViable(const Factories& factories, const std::string& name, Arguments... arguments) {
  if (!factories.contains(name)) {
    std::string known;
    for (const auto& entry : factories) known += " " + entry.first;
    fail("this build has no ", inQuotes(name), ", only:", known);
  }
  auto backend = factories.at(name)(arguments...);
  if (!backend->isViable()) fail(name, " cannot work here: ", backend->problem());
  return backend;
}

}  // namespace

const GpuVendor& gpuVendor(const std::string& deviceType) {
  if (!gpuVendors().contains(deviceType)) {
    fail("this build has no ", deviceType, " support: configure it with -DTP_USE_",
         deviceType == kCudaDeviceType ? "CUDA" : "ROCM", "=ON");
  }
  return gpuVendors().at(deviceType);
}

const ChannelFactories& channelFactories() {
  static const ChannelFactories factories = [] {
    ChannelFactories all;
    all["basic"] = [](bool forced) {
      return forced ? channel::basic::createForced() : channel::basic::create();
    };
    all["xth"] = [](bool) { return channel::xth::create(); };
    all["mpt"] = [](bool forced) {
      return forced ? channel::mpt::createForced({}, {}) : channel::mpt::create({}, {});
    };
#if TENSORPIPE_HAS_CMA_CHANNEL
    all["cma"] = [](bool forced) {
      return forced ? channel::cma::createForced() : channel::cma::create();
    };
#endif
    for (const auto& [type, vendor] : gpuVendors()) {
      all.insert(vendor.channels.begin(), vendor.channels.end());
    }
    return all;
  }();
  return factories;
}

std::shared_ptr<Context> makeContextWith(const std::string& transport,
                                         const std::vector<std::string>& channels) {
  auto defaults = makeContext();
  if (transport.empty() && channels.empty()) return defaults;

  auto context = std::make_shared<Context>();
  for (const BackendInfo& backend : defaults->backends()) {
    const std::string& name = backend.name;
    if (backend.isTransport && (transport.empty() || name == "uv")) {
      context->registerTransport(backend.priority, name, kTransports.at(name)());
    } else if (!backend.isTransport && channels.empty() && channelFactories().contains(name)) {
      context->registerChannel(backend.priority, name, channelFactories().at(name)(false));
    }
  }
  int64_t priority = 1'000'000;
  if (!transport.empty() && transport != "uv") {
    context->registerTransport(priority, transport, createViable(kTransports, transport));
  }
  for (const std::string& name : channels) {
    context->registerChannel(priority -= 1000, name, createViable(channelFactories(), name, true));
  }
  return context;
}

void requireTransport(const PipeInfo& info, const std::string& transport) {
  if (transport.empty() || info.transport == transport) return;
  const auto reason = info.passedOverTransports.find(transport);
  fail("the pipe is on ", info.transport, ", not on ", transport,
       reason == info.passedOverTransports.end() ? "" : ": " + reason->second);
}

}  // namespace tensorpipe::tools
