#pragma once

#include <cstring>

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::transport::shm {

void copyLongRun(char* target, const char* source, size_t bytes);

// memcpy into or out of a ring, whose lines are in another core's cache.
inline void copyRun(char* target, const char* source, size_t bytes) {
  bytes < tuning::kKiB ? void(std::memcpy(target, source, bytes))
                       : copyLongRun(target, source, bytes);
}

}  // namespace tensorpipe::transport::shm
