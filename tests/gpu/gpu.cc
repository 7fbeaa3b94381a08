#include <tests/gpu/gpu.h>

#include <map>

#include <tensorpipe/channel/gpu/factory.h>

namespace tensorpipe::test {
namespace {

class GpuMemory final : public Memory {
 public:
  GpuMemory(Allocator allocator, int device) : allocator_(allocator), device_(device) {}

  std::shared_ptr<char> allocate(size_t bytes) const override {
    return app::allocate(std::max<size_t>(bytes, 1), allocator_, device_);
  }

  Buffer wrap(char* pointer) const override { return app::wrap(pointer, nullptr); }

  void copyIn(char* target, const char* source, size_t bytes) const override {
    app::copyNow(target, source, bytes);
  }

  void copyOut(char* target, const char* source, size_t bytes) const override {
    app::copyNow(target, source, bytes);
  }

 private:
  Allocator allocator_;
  int device_;
};

// A CPU path, with the GPU channels added and `inner` inside the basic one.
Path makePath(const std::string& name, const std::string& cpu, const std::string& route,
              const Memory& source, const Memory& target,
              std::shared_ptr<channel::Context> (*inner)() = channel::basic::createForced) {
  Path path = cpuPath(cpu);
  const std::string type = app::deviceType();
  path.name = name;
  path.route = type + "_" + route;
  path.source = &source;
  path.target = &target;
  path.oneProcess = route == "xth";
  path.registerBackends = [=, registerCpu = path.registerBackends](Context& context) {
    app::requireGpu();
    registerCpu(context);
    gpu::Runtime& runtime = app::runtime();
    context.registerChannel(1000, type + "_basic", gpu::createBasicChannel(runtime, inner()));
    if (route != "ipc" && route != "xth") return;
    context.registerChannel(1200, type + "_ipc", gpu::createIpcChannel(runtime));
    context.registerChannel(1300, type + "_xth", gpu::createXthChannel(runtime));
  };
  return path;
}

}  // namespace

Stall::Stall(void* stream) : stream_(stream) {
  // Freeing would wait for the device, and another stall may still hold that.
  static auto* const kept = new std::vector<std::shared_ptr<char>>;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  open_ = new (kept->emplace_back(app::allocate(64, Allocator::kPinned)).get()) std::atomic<int>(0);
  app::spinOn(stream, open_);
}

Stall::~Stall() {
  release();
  app::synchronize(stream_);
}

const Memory& gpuMemory(Allocator allocator, int device) {
  static std::mutex mutex;
  static std::map<std::pair<Allocator, int>, GpuMemory> memories;
  const std::lock_guard lock(mutex);
  return memories.try_emplace({allocator, device}, allocator, device).first->second;
}

Plain::Plain(size_t bytes, char value, const Memory& memory)
    : memory(memory), bytes(bytes), data(memory.allocate(bytes)) {
  memory.copyIn(data.get(), std::string(bytes, value).data(), bytes);
}

testing::AssertionResult Plain::holds(char value) const {
  std::string found(bytes, '\0');
  memory.copyOut(found.data(), data.get(), bytes);
  if (found == std::string(bytes, value)) return testing::AssertionSuccess();
  const size_t at = found.find_first_not_of(value);
  return testing::AssertionFailure() << "byte " << at << " is " << int{found[at]};
}

Message messageOf(const Tensors& tensors) {
  Message message;
  for (const auto& [buffer, length] : tensors) message.tensors.push_back({buffer, length});
  return message;
}

Completion startWrite(Pipe& pipe, const Tensors& tensors) {
  const Completion written;
  pipe.write(messageOf(tensors), written);
  return written;
}

Completion startRead(Pipe& pipe, const Tensors& tensors) {
  const Completion described;
  pipe.readDescriptor(described);
  REQUIRE_OK(described);
  Allocation allocation;
  for (const auto& [buffer, length] : tensors) allocation.tensors.push_back({buffer});
  const Completion read;
  pipe.read(std::move(allocation), read);
  return read;
}

uint64_t receivedBy(const Side& side, const std::string& route) {
  return routeOf(side.pipe->info(), app::deviceType() + "_" + route).received.bytes;
}

std::vector<Path> gpuPaths() {
  const Memory& gpu = gpuMemory();
  const Memory& host = hostMemory();
  return {
    makePath("shm_ipc", "shm_basic", "ipc", gpu, gpu),
        makePath("uv_ipc", "uv_basic", "ipc", gpu, gpu),
        makePath("shm_xth", "shm_basic", "xth", gpu, gpu),
        makePath("shm_pinned", "shm_basic", "pinned", gpu, gpu),
        makePath("shm_pinned_down", "shm_basic", "pinned", gpu, host),
        makePath("shm_pinned_up", "shm_basic", "pinned", host, gpu),
        makePath("uv_basic", "uv_basic", "basic", gpu, gpu),
        makePath("uv_basic_down", "uv_basic", "basic", gpu, host),
        makePath("uv_basic_up", "uv_basic", "basic", host, gpu),
        makePath("uv_basic_over_mpt", "uv_basic", "basic", host, gpu, [] { return makeMpt(2); }),
#if TENSORPIPE_HAS_CMA_CHANNEL
        makePath("uv_basic_over_cma", "uv_basic", "basic", gpu, host, channel::cma::createForced),
#endif
  };
}

Path gpuPath(const std::string& name) {
  for (const Path& path : gpuPaths()) {
    if (path.name == name) return path;
  }
  giveUp("there is no path named " + name);
}

}  // namespace tensorpipe::test
