#include <tensorpipe/channel/rdma/gpu_direct.h>

#include <map>
#include <mutex>

#include <tensorpipe/channel/rdma/gpu_memory.h>
#include <tensorpipe/channel/rdma/nic_pairing.h>
#include <tensorpipe/common/log.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/transport/ibv/off_engine.h>
#include <tensorpipe/transport/ibv/survey.h>

namespace tensorpipe::channel::rdma {
namespace {

// Contexts on several engines may share it.
class GpuTerritory final : public Territory {
 public:
  GpuTerritory(gpu::Runtime& runtime, std::optional<std::vector<std::string>> nicNames)
      : runtime_(runtime), nicNames_(std::move(nicNames)), survey_(optionsFor(nicNames_)) {}

  std::string kind() const override { return runtime_.deviceType() + "_gdr"; }

  std::string problem() const override {
    std::call_once(examined_, [this] {
      problem_ = runtime_.problem();
      if (problem_.empty()) problem_ = survey_.problem();
    });
    return problem_;
  }

  std::string refusal(Host& /*host*/, const Load& load) override {
    if (load.target.accelerator != &runtime_ || load.source.type != runtime_.deviceType()) {
      return kOnlyGpus;
    }
    const auto pairing = known(load.target.device);
    return pairing && pairing->error ? pairing->error.what() : "";
  }

  void prepare(Host& host, const Chunk& chunk, Ready ready) override {
    if (chunk.place.accelerator != &runtime_) return ready(makeError<RouteError>(kOnlyGpus), {});
    const int device = chunk.place.device;
    const auto pairing = known(device);
    if (!pairing) {
      return ibv::offEngine(
          host.engine(), [this, device] { pairOnce(device); },
          [this, &host, &chunk, ready] { prepare(host, chunk, ready); });
    }
    if (pairing->error) return ready(pairing->error, {});
    host.engine().service<gpu::Waiter>().afterFence(
        chunk, [ready, pairing](const Error& error) { ready(error, pairing->ports); });
  }

  Error pin(const Place& place, ibv::Region& region, unsigned access) override {
    return pinGpuMemory(runtime_, place.device, region, access);
  }

 private:
  struct Pairing {
    Error error;
    std::vector<ibv::Port> ports;
  };

  static constexpr const char* kOnlyGpus = "it moves only GPU memory to GPU memory of its own kind";

  // Names that are given count for more than TP_IBV_DEVICE.
  static ibv::Options optionsFor(const std::optional<std::vector<std::string>>& nicNames) {
    ibv::Options options;
    if (nicNames) {
      for (const std::string& name : *nicNames) options.device += name + ",";
    }
    return options;
  }

  std::shared_ptr<const Pairing> known(int device) {
    const std::lock_guard lock(mutex_);
    const auto found = pairings_.find(device);
    return found == pairings_.end() ? nullptr : found->second;
  }

  void pairOnce(int device) {
    const std::lock_guard onlyOne(pairingMutex_);
    if (known(device)) return;
    auto pairing = std::make_shared<Pairing>();
    const std::string gpu = Device(runtime_.deviceType(), device).toString();
    Error error = choosePorts(device, pairing->ports);
    if (!error) error = proveGpuDirect(runtime_, device, pairing->ports.front());
    if (error) {
      pairing->error = describe<RouteError>("RDMA does not work on ", gpu, ": ", error.what());
    }
    logDecision(error ? pairing->error.what() : gpu + " uses " + pairing->ports.front().nic);
    const std::lock_guard lock(mutex_);
    pairings_[device] = std::move(pairing);
  }

  Error choosePorts(int device, std::vector<ibv::Port>& ports) {
    const auto index = static_cast<size_t>(device);
    if (nicNames_ && (index >= nicNames_->size() || trimmed((*nicNames_)[index]).empty())) {
      return describe<RouteError>("gpuIdxToNicName names no device for it");
    }
    const Error none = nicNames_ ? ibv::Survey({.device = (*nicNames_)[index]}).ports(ports)
                                 : survey_.ports(ports);
    if (none) return none;
    std::string busId;
    if (Error error = runtime_.pciBusId(device, busId)) return error;
    std::vector<std::string> nics;
    for (const ibv::Port& port : ports) {
      if (std::find(nics.begin(), nics.end(), port.nic) == nics.end()) nics.push_back(port.nic);
    }
    const std::string nearest = nearestNic("/sys", busId, nics);
    std::erase_if(ports, [&](const ibv::Port& port) { return port.nic != nearest; });
    return {};
  }

  gpu::Runtime& runtime_;
  const std::optional<std::vector<std::string>> nicNames_;
  mutable ibv::Survey survey_;
  mutable std::once_flag examined_;
  mutable std::string problem_;

  // Held for the whole of a proof, so never by an engine.
  std::mutex pairingMutex_;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<const Pairing>> pairings_;
};

}  // namespace

std::shared_ptr<Context> createGpuDirect(gpu::Runtime& runtime,
                                         std::optional<std::vector<std::string>> gpuIdxToNicName) {
  return std::make_shared<GpuTerritory>(runtime, std::move(gpuIdxToNicName));
}

}  // namespace tensorpipe::channel::rdma
