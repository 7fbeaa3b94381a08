#include <tests/gpu/fake_runtime.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <optional>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/os/per_process.h>
#include <tests/gpu/fake_stream.h>

namespace tensorpipe::test {
namespace {

using gpu::Copy;
using gpu::Memory;
using gpu::Range;
using Kind = Memory::Kind;

void insist(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "fake GPU: %s\n", rule);
  std::abort();
}

struct Handle {
  pid_t pid;
  int descriptor;
  ino_t inode;
};

class Fake final : public FakeRuntime {
 public:
  const std::string& deviceType() const override { return kCudaDeviceType; }
  std::string problem() override { return options.visible.empty() ? "every GPU is hidden" : ""; }
  bool hasDriver() override { return true; }
  std::string ipcVersion() override { return options.ipcVersion; }
  bool hasBatches() override { return options.hasBatches; }
  int deviceCount() override { return static_cast<int>(options.visible.size()); }

  Error uuid(int device, std::string& uuid) override {
    uuid = concat("GPU-", gpuOf(device));
    return failure("uuid");
  }

  Error pciBusId(int device, std::string& busId) override {
    busId = concat("0000:", gpuOf(device), "b:00.0");
    return failure("pciBusId");
  }

  bool canReach(int device, int other) override { return linked(gpuOf(device), gpuOf(other)); }
  void enablePeerAccess(int device, int /*other*/) override { touch(device); }

  Error inspect(const void* pointer, Memory& memory) override {
    counters.inspections++;
    const std::lock_guard lock(mutex_);
    const Region* region = find(pointer, 1);
    if (region == nullptr) return describe<LogicError>(pointer, " is not cuda memory");
    memory = region->memory;
    return {};
  }

  Error makeEvent(int device, std::unique_ptr<gpu::Event>& event) override {
    event = std::make_unique<Event>(*this, touch(device));
    return failure("makeEvent");
  }

  Error makeQueue(int device, std::unique_ptr<gpu::Queue>& queue) override {
    queue = std::make_unique<Queue>(*this, *static_cast<FakeStream*>(makeStream(device)));
    return failure("makeQueue");
  }

  int deviceOfStream(void* stream, int fallback) override {
    return stream == nullptr ? fallback : static_cast<FakeStream*>(stream)->device();
  }

  Error synchronizeStream(int /*device*/, void* stream) override {
    synchronize(stream);
    return {};
  }

  Error synchronizeDevice(int device) override {
    for (FakeStream* stream : streamsOf(device)) stream->synchronize();
    return {};
  }

  size_t freeMemory(int /*device*/) override {
    return options.bytesPerDevice - std::min<size_t>(options.bytesPerDevice, counters.deviceBytes);
  }

  Error allocate(int device, size_t size, char*& memory) override {
    if (Error error = failure("allocate")) return error;
    if (size > freeMemory(device)) return describe<RouteError>("out of memory");
    memory = malloc(device, size, Kind::kPlain);
    counters.deviceBytes += size;
    return {};
  }

  void deallocate(int device, char* memory) override {
    waitForDevice(device);
    counters.deviceBytes -= remove(memory);
  }

  Error pin(int device, Range host, char*& view) override {
    if (Error error = failure("pin")) return error;
    view = add({.memory = {Kind::kPinned, touch(device), 0, host}, .bytes = host.base});
    counters.pinnedBytes += host.size;
    return {};
  }

  void unpin(int device, Range host) override {
    waitForDevice(device);
    counters.pinnedBytes -= remove(host.base);
  }

  Error exportHandle(const Memory& memory, gpu::IpcHandle& handle) override {
    if (Error error = failure("exportHandle")) return error;
    const std::lock_guard lock(mutex_);
    const int descriptor = find(memory.allocation.base, 1)->descriptor;
    struct stat status {};
    if (fstat(descriptor, &status) != 0) return describe<RouteError>("it has no handle");
    const Handle fields{getpid(), descriptor, status.st_ino};
    handle = {};
    std::memcpy(handle.data(), &fields, sizeof fields);
    return {};
  }

  Error openHandle(int device, const gpu::IpcHandle& handle, Range& mapped) override {
    if (Error error = failure("openHandle")) return error;
    Handle fields{};
    std::memcpy(&fields, handle.data(), sizeof fields);
    const std::string path = concat("/proc/", fields.pid, "/fd/", fields.descriptor);
    const os::Fd file = os::Fd::open([&] { return open(path.c_str(), O_RDWR | O_CLOEXEC); });
    struct stat status {};
    if (fields.pid == getpid() || fstat(file.get(), &status) != 0 ||
        status.st_ino != fields.inode) {
      return describe<RouteError>("invalid handle");
    }
    if (Error error = import(device, file, mapped)) return error;
    counters.handlesOpened++;
    counters.openHandles++;
    return {};
  }

  void closeHandle(int device, Range mapped) override {
    waitForDevice(device);
    remove(mapped.base);
    counters.openHandles--;
  }

  Error createShareable(int device, size_t size, Range& mapped, os::Fd& descriptor) override {
    constexpr size_t kStep = 2 * tuning::kMiB;
    if (Error error = failure("createShareable")) return error;
    size = (size + kStep - 1) / kStep * kStep;
    if (size > freeMemory(device)) return describe<RouteError>("out of memory");
    descriptor = os::Fd::open([&] { return makeFile(device, size); });
    return importShareable(device, descriptor, size, mapped, "");
  }

  Error importShareable(int device, const os::Fd& descriptor, size_t size, Range& mapped) override {
    return importShareable(device, descriptor, size, mapped, "importShareable");
  }

  void unmapShareable(int /*device*/, Range mapped) override {
    counters.deviceBytes -= remove(mapped.base);
  }

  Error exportDmaBuf(int /*device*/, Range /*range*/, os::Fd& descriptor) override {
    descriptor = os::Fd::open([] { return open("/dev/null", O_RDONLY | O_CLOEXEC); });
    return failure("exportDmaBuf");
  }

  Error prepareForRdma(const Memory& /*memory*/) override { return failure("prepareForRdma"); }

  char* malloc(int device, size_t size, Kind kind) override {
    const int descriptor = makeFile(device, size);
    Region region = map(device, descriptor, size, kind);
    // The library asks for no handle of a small allocation, and tests make thousands.
    if (kind == Kind::kPlain && size >= tuning::kSmallestMappedAllocation) {
      region.descriptor = descriptor;
    } else {
      close(descriptor);
    }
    return add(region);
  }

  void free(void* memory) override { remove(static_cast<char*>(memory)); }

  void* makeStream(int device) override {
    const std::lock_guard lock(mutex_);
    return &streams_.emplace_back(touch(device));
  }

  void enqueue(void* stream, std::function<void()> work) override {
    streamOf(stream).enqueue(std::move(work));
  }

  void synchronize(void* stream) override { streamOf(stream).synchronize(); }

  char* bytesOf(const void* memory) override { return translate(memory, 1, std::nullopt); }

  void failCall(const std::string& call, size_t successes, size_t failures) override {
    const std::lock_guard lock(mutex_);
    failing_ = call;
    successes_ = successes;
    failures_ = failures;
  }

 private:
  struct Region {
    Memory memory;
    char* bytes = nullptr;
    bool ownsMappings = false;
    int descriptor = -1;
  };

  class Event final : public gpu::Event {
   public:
    Event(Fake& fake, int device) : fake_(fake), device_(device) {}

    Error record(void* stream) override {
      insist(fake_.deviceOfStream(stream, device_) == device_, "an event on another GPU's stream");
      marks_ = {{&fake_.streamOf(stream), fake_.streamOf(stream).mark()}};
      return fake_.failure("record");
    }

    Error recordWholeDevice() override {
      marks_.clear();
      for (FakeStream* stream : fake_.streamsOf(device_)) marks_[stream] = stream->mark();
      return fake_.failure("recordWholeDevice");
    }

    Error query(bool& passed) override {
      passed = true;
      for (const auto& [stream, mark] : marks_) passed = passed && stream->passed(mark);
      return fake_.failure("query");
    }

   private:
    Fake& fake_;
    const int device_;
    std::map<FakeStream*, uint64_t> marks_;
  };

  class Queue final : public gpu::Queue {
   public:
    Queue(Fake& fake, FakeStream& stream) : fake_(fake), stream_(stream) {}

    Error copyEach(std::span<const Copy> copies) override {
      if (Error error = fake_.failure("copyEach")) return error;
      fake_.counters.singleCopies += copies.size();
      start(copies, std::nullopt);
      return {};
    }

    Error copyBatch(std::span<const Copy> copies) override {
      if (Error error = fake_.failure("copyBatch")) return error;
      insist(fake_.options.hasBatches && copies.size() <= tuning::kCopiesPerLaunch, "a bad batch");
      insist(stream_.passed(lastBatch_), "a batch's list is still in use");
      fake_.counters.launches++;
      start(copies, stream_.device());
      lastBatch_ = stream_.mark();
      return {};
    }

    Error nudge() override {
      fake_.counters.nudges++;
      return {};
    }

    Error query(bool& idle) override {
      idle = stream_.passed(stream_.mark());
      return {};
    }

   private:
    void start(std::span<const Copy> copies, std::optional<int> kernelOn) {
      stream_.enqueue([&fake = fake_, kernelOn, list = std::vector(copies.begin(), copies.end())] {
        for (const auto& [target, source, length] : list) {
          std::memmove(fake.translate(target, length, kernelOn),
                       fake.translate(source, length, kernelOn), length);
        }
      });
    }

    Fake& fake_;
    FakeStream& stream_;
    uint64_t lastBatch_ = 0;
  };

  static bool linked(int gpu, int other) { return gpu == other || gpu + other == 1; }

  int gpuOf(int device) const { return options.visible.at(static_cast<size_t>(device)); }

  int touch(int device) {
    insist(device >= 0 && device < deviceCount(), "no such device");
    counters.contexts |= 1U << device;
    return device;
  }

  Error failure(const std::string& call) {
    const std::lock_guard lock(mutex_);
    if (call.empty() || call != failing_ || failures_ == 0) return {};
    if (successes_ > 0) return successes_--, Error();
    failures_--;
    return describe<RouteError>(call, " was made to fail");
  }

  FakeStream& streamOf(void* stream) {
    return stream == nullptr ? nullStream_ : *static_cast<FakeStream*>(stream);
  }

  std::vector<FakeStream*> streamsOf(int device) {
    const std::lock_guard lock(mutex_);
    std::vector<FakeStream*> found{&nullStream_};
    for (FakeStream& stream : streams_) {
      if (stream.device() == device) found.push_back(&stream);
    }
    return found;
  }

  void waitForDevice(int device) {
    std::vector<FakeStream*> streams = streamsOf(device);
    const auto busy = [](FakeStream* stream) { return !stream->passed(stream->mark()); };
    if (std::ranges::any_of(streams, busy)) counters.blockingCallsWhileBusy++;
    synchronizeDevice(device);
  }

  // The file's last byte says which GPU it is on.
  int makeFile(int device, size_t size) {
    const int descriptor = memfd_create("fake-gpu", MFD_CLOEXEC);
    const char gpu = static_cast<char>(gpuOf(device));
    insist(pwrite(descriptor, &gpu, 1, static_cast<off_t>(size)) == 1, "no memory");
    return descriptor;
  }

  Region map(int device, int descriptor, size_t size, Kind kind) {
    const bool touchable = options.hostCanTouch || kind == Kind::kPinned || kind == Kind::kManaged;
    void* address = mmap(nullptr, size, touchable ? PROT_READ | PROT_WRITE : PROT_NONE, MAP_SHARED,
                         descriptor, 0);
    void* bytes = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    insist(address != MAP_FAILED && bytes != MAP_FAILED, "no address space");
    return {{kind, touch(device), 0, {static_cast<char*>(address), size}},
            static_cast<char*>(bytes),
            /*ownsMappings=*/true};
  }

  Error import(int device, const os::Fd& file, Range& mapped) {
    struct stat status {};
    char gpu = 0;
    if (fstat(file.get(), &status) != 0 || pread(file.get(), &gpu, 1, status.st_size - 1) != 1) {
      return describe<RouteError>("it is not GPU memory");
    }
    if (!linked(gpuOf(device), gpu)) return describe<RouteError>("peer access is not supported");
    mapped.size = static_cast<size_t>(status.st_size - 1);
    mapped.base = add(map(device, file.get(), mapped.size, Kind::kPooled));
    return {};
  }

  Error importShareable(int device, const os::Fd& file, size_t size, Range& mapped,
                        const std::string& call) {
    if (Error error = failure(call)) return error;
    if (lseek(file.get(), 0, SEEK_END) != static_cast<off_t>(size + 1)) {
      return describe<RouteError>("it has another size");
    }
    if (Error error = import(device, file, mapped)) return error;
    counters.deviceBytes += size;
    return {};
  }

  char* add(Region region) {
    const std::lock_guard lock(mutex_);
    region.memory.id = ++lastId_;
    region.memory.block = region.memory.allocation;
    insist(regions_.emplace(region.memory.allocation.base, region).second, "mapped twice");
    return region.memory.allocation.base;
  }

  size_t remove(char* base) {
    const std::lock_guard lock(mutex_);
    const auto node = regions_.extract(base);
    insist(!node.empty(), "freed twice");
    const Region& region = node.mapped();
    const size_t size = region.memory.allocation.size;
    if (region.descriptor >= 0) close(region.descriptor);
    if (region.ownsMappings) {
      munmap(region.bytes, size);
      munmap(base, size);
    }
    return size;
  }

  const Region* find(const void* pointer, size_t length) const {
    const auto found = regions_.lower_bound(static_cast<const char*>(pointer));
    if (found == regions_.end()) return nullptr;
    return found->second.memory.allocation.holds(pointer, length) ? &found->second : nullptr;
  }

  char* translate(const void* pointer, size_t length, std::optional<int> kernelOn) {
    const std::lock_guard lock(mutex_);
    const Region* region = find(pointer, length);
    insist(region != nullptr, "a copy outside any allocation");
    const Memory& memory = region->memory;
    insist(!kernelOn || memory.device == kernelOn || memory.kind == Kind::kPinned,
           "a kernel touches another GPU's memory");
    return region->bytes + (static_cast<const char*>(pointer) - memory.allocation.base);
  }

  std::mutex mutex_;
  std::map<const char*, Region, std::greater<>> regions_;
  uint64_t lastId_ = 0;
  std::list<FakeStream> streams_;
  FakeStream nullStream_{0};
  std::string failing_;
  size_t successes_ = 0;
  size_t failures_ = 0;
};

}  // namespace

FakeRuntime& fakeRuntime() {
  return os::perProcess<Fake>();
}

}  // namespace tensorpipe::test
