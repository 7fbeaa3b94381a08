#include <tensorpipe/channel/rdma/gpu_memory.h>

#include <unistd.h>

#include <map>
#include <mutex>
#include <thread>

#include <tensorpipe/loop/task.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/os/system.h>
#include <tensorpipe/transport/ibv/queue_pair.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::channel::rdma {
namespace {

using namespace std::chrono_literals;

constexpr size_t kProofBytes = 4096;
// One page of a GPU.
constexpr size_t kScratchBytes = 64 * tuning::kKiB;

// Never freed, because that would wait for all work on the GPU.
struct Scratch {
  Error prepare(gpu::Runtime& runtime, int device) {
    Error error = onGpu ? Error() : runtime.allocate(device, kScratchBytes, onGpu);
    if (!error && !hostView) error = runtime.pin(device, {onHost.data(), onHost.size()}, hostView);
    return error;
  }

  alignas(kProofBytes) std::array<char, kProofBytes> onHost;
  char* hostView = nullptr;
  char* onGpu = nullptr;
};

struct Scratches {
  std::mutex mutex;
  std::map<std::pair<gpu::Runtime*, int>, Scratch> byGpu;
};

Error pinByDmaBuf(gpu::Runtime& runtime, int device, ibv::Region& region, unsigned access) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto [start, length] = region.range();
  const size_t offset = ibv::addressOf(start) % page;
  const gpu::Range pages{static_cast<char*>(start) - offset,
                         (offset + length + page - 1) / page * page};
  os::Fd buffer;
  if (Error error = runtime.exportDmaBuf(device, pages, buffer)) return error;
  return region.pinDmaBuf(buffer, offset, access);
}

Error copyAndWait(gpu::Queue& queue, const gpu::Copy& copy) {
  Error error = queue.copyEach({&copy, 1});
  bool idle = false;
  while (!error && !(error = queue.query(idle)) && !idle) std::this_thread::sleep_for(100us);
  return error;
}

// Over a queue pair that is connected to itself.
Error readWithin(gpu::Runtime& runtime, int device, const ibv::Port& port, char* from, char* to,
                 uint32_t length) {
  std::shared_ptr<ibv::Domain> domain;
  if (Error error = ibv::Domain::create(port.nic, domain)) return error;
  ibv::Region source(domain, pieceOf(from, length));
  ibv::Region target(domain, pieceOf(to, length));
  ibv::QueuePair pair;
  Error error = pinGpuMemory(runtime, device, source, IBV_ACCESS_REMOTE_READ);
  if (!error) error = pinGpuMemory(runtime, device, target, IBV_ACCESS_LOCAL_WRITE);
  if (!error) error = pair.create(domain, ibv::QueuePair::Use::kReads, nullptr);
  if (!error) error = pair.connect(port, port.address, pair.address());
  if (error) return error;

  pair.post(
      std::array{ibv::Work{IBV_WR_RDMA_READ, ibv::addressOf(to), length, target.handle()->lkey,
                           ibv::addressOf(from), source.handle()->rkey}});
  const auto deadline = loop::Clock::now() + tuning::kIbvProbeTime;
  while (true) {
    const bool late = loop::Clock::now() > deadline;
    pair.poll();
    if (pair.error() || pair.completed() == pair.posted()) return pair.error();
    if (late) return describe<RouteError>("a test transfer did not finish");
    std::this_thread::sleep_for(100us);
  }
}

}  // namespace

Error pinGpuMemory(gpu::Runtime& runtime, int device, ibv::Region& region, unsigned access) {
  gpu::Memory memory;
  if (Error error = runtime.inspect(region.range().iov_base, memory)) return error;
  if (memory.kind == gpu::Memory::Kind::kManaged) {
    return describe<RouteError>("managed memory cannot be registered");
  }
  if (memory.kind == gpu::Memory::Kind::kPinned) return region.pin(access);
  if (Error error = runtime.prepareForRdma(memory)) return error;
  const Error dmaBuf = pinByDmaBuf(runtime, device, region, access);
  if (!dmaBuf) return {};
  const Error peerMemory = region.pin(access);
  if (!peerMemory) return {};
  return describe<RouteError>("GPU memory registers neither by dma-buf (", dmaBuf.what(),
                              ") nor through a peer memory module (", peerMemory.what(), ")");
}

Error proveGpuDirect(gpu::Runtime& runtime, int device, const ibv::Port& port) {
  auto& scratches = os::perProcess<Scratches>();
  const std::lock_guard lock(scratches.mutex);
  Scratch& scratch = scratches.byGpu[{&runtime, device}];
  const auto length = std::min<uint32_t>(kProofBytes, port.address.largestMessage);
  std::string sent;
  std::shared_ptr<gpu::Queue> queue;
  Error error = scratch.prepare(runtime, device);
  if (!error) error = os::randomBytes(length, sent);
  if (!error) error = runtime.borrowQueue(device, queue);
  if (error) return error;

  char* from = scratch.onGpu;
  char* to = from + kProofBytes;
  sent.copy(scratch.onHost.data(), length);
  error = copyAndWait(*queue, {from, scratch.hostView, length});
  if (!error) error = readWithin(runtime, device, port, from, to, length);
  if (!error) error = copyAndWait(*queue, {scratch.hostView, to, length});
  if (error || sent == std::string_view(scratch.onHost.data(), length)) return error;
  return describe<RouteError>("a test transfer changed its bytes");
}

}  // namespace tensorpipe::channel::rdma
