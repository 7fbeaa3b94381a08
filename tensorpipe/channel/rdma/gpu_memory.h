// GPU memory as an RDMA device sees it. Any thread may call these, and both are slow.
#pragma once

#include <tensorpipe/channel/rdma/territory.h>
#include <tensorpipe/gpu/runtime.h>

namespace tensorpipe::channel::rdma {

// Registers by dma-buf, or else through the kernel's peer memory module.
Error pinGpuMemory(gpu::Runtime& runtime, int device, ibv::Region& region, unsigned access);

// Has the device of `port` copy a page within the GPU, and checks the bytes. Registration alone
// can succeed where an IOMMU or a PCI bridge then loses the transfers.
Error proveGpuDirect(gpu::Runtime& runtime, int device, const ibv::Port& port);

}  // namespace tensorpipe::channel::rdma
