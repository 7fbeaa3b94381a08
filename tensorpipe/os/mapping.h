#pragma once

#include <cstddef>
#include <utility>

#include <tensorpipe/common/error.h>
#include <tensorpipe/os/fd.h>

namespace tensorpipe::os {

// Makes shared memory that has no name in the file system and whose size is sealed.
Error createSharedMemory(const char* label, size_t size, Fd& memory);

// Owns a mapping of shared memory. A forked child does not inherit it.
class Mapping {
 public:
  Mapping() = default;
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  // `memory` may come from a peer: it is refused unless it has `size` bytes and cannot shrink, so
  // that touching the mapping never raises SIGBUS.
  static Error map(const Fd& memory, size_t size, Mapping& mapping);

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  char* data_ = nullptr;
  size_t size_ = 0;
  unsigned generation_ = 0;
};

}  // namespace tensorpipe::os
