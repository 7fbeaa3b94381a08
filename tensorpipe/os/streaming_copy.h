#pragma once

#include <cstddef>

namespace tensorpipe::os {

// memcpy for a target that will not stay in the cache: it is written without being read first.
void copyStreaming(char* target, const char* source, size_t bytes);

// The same in two parts, for many short copies. Other threads see them only after the second.
void startStreaming(char* target, const char* source, size_t bytes);
void finishStreaming();

}  // namespace tensorpipe::os
