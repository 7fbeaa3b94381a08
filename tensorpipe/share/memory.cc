#include <tensorpipe/share/memory.h>

#include <tensorpipe/share/block.h>
#include <tensorpipe/share/lender.h>

namespace tensorpipe::share {

Error Memory::allocate(size_t size, Memory& memory) {
  return allocate(size, CpuBuffer().getDevice(), memory);
}

Error Memory::allocate(size_t size, const Device& device, Memory& memory) {
  Lender::instance().collect();
  std::shared_ptr<Block> block;
  if (Error error = Block::allocate(size, device, block)) return error;
  memory.data_ = std::shared_ptr<void>(block, block->extent().data);
  memory.size_ = size;
  return {};
}

Usage usage() {
  Lender::instance().collect();
  return Block::usage();
}

void trim() {
  Lender::instance().collect();
  Block::trim();
}

}  // namespace tensorpipe::share
