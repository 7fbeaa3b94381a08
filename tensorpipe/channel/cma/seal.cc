#include <tensorpipe/channel/cma/seal.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::channel::cma {

Error Seal::check(pid_t sender, const Reference& reference) {
  uint64_t found = 0;
  const iovec target = pieceOf(&found, sizeof found);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): an address in another process.
  const iovec source = pieceOf(reinterpret_cast<void*>(reference.address), sizeof found);
  if (Error error = readProcess(sender, {&target, 1}, {&source, 1})) return error;
  if (found == 0 || found != ~reference.complement) {
    return describe<RouteError>("the sender took its memory back");
  }
  return {};
}

Error readProcess(pid_t process, Pieces targets, Pieces sources) {
  const ssize_t copied =
      process_vm_readv(process, targets.data(), targets.size(), sources.data(), sources.size(), 0);
  if (copied < 0) return systemError("process_vm_readv");
  if (static_cast<size_t>(copied) == totalLength(targets)) return {};
  return makeError<SystemError>("process_vm_readv", EFAULT);
}

}  // namespace tensorpipe::channel::cma
