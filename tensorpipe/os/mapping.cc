#include <tensorpipe/os/mapping.h>

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::os {

Error createSharedMemory(const char* label, size_t size, Fd& memory) {
  // Past this limit ftruncate raises SIGXFSZ, which would end the process.
  rlimit fileSize{};
  if (getrlimit(RLIMIT_FSIZE, &fileSize) == 0 && size > fileSize.rlim_cur) {
    return makeError<SystemError>(concat(size, " bytes of shared memory exceed ulimit -f"), EFBIG);
  }
  Fd made = Fd::open([&] { return memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!made) return systemError("memfd_create");
  if (ftruncate(made.get(), static_cast<off_t>(size)) != 0) {
    return systemError("sizing shared memory to ", size, " bytes");
  }
  if (fcntl(made.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return systemError("sealing shared memory");
  }
  memory = std::move(made);
  return {};
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  if (this != &other) {
    Mapping replaced;
    replaced.data_ = std::exchange(data_, std::exchange(other.data_, nullptr));
    replaced.size_ = std::exchange(size_, std::exchange(other.size_, 0));
    replaced.generation_ = std::exchange(generation_, other.generation_);
  }
  return *this;
}

Mapping::~Mapping() {
  if (data_ != nullptr && generation_ == forkGeneration()) munmap(data_, size_);
}

Error Mapping::map(const Fd& memory, size_t size, Mapping& mapping) {
  const int seals = fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    return describe<ProtocolError>("the shared memory is not sealed against shrinking");
  }
  struct stat status {};
  struct statfs fileSystem {};
  if (fstat(memory.get(), &status) != 0 || fstatfs(memory.get(), &fileSystem) != 0) {
    return systemError("examining shared memory");
  }
  // Huge pages can be sealed too, but raise SIGBUS when their pool is empty.
  if (fileSystem.f_type != TMPFS_MAGIC) {
    return describe<ProtocolError>("the shared memory is not made of ordinary pages");
  }
  if (static_cast<size_t>(status.st_size) < size) {
    return describe<ProtocolError>("the shared memory has ", status.st_size, " bytes, not ", size);
  }

  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (data == MAP_FAILED) return systemError("mapping ", size, " bytes of shared memory");
  Mapping made;
  made.data_ = static_cast<char*>(data);
  made.size_ = size;
  made.generation_ = forkGeneration();
  if (madvise(data, size, MADV_DONTFORK) != 0) return systemError("madvise on shared memory");
  mapping = std::move(made);
  return {};
}

}  // namespace tensorpipe::os
