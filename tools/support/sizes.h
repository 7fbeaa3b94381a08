#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tensorpipe::tools {

// Reads "4096", "64M", "64 MiB" or "1.5gb". As in nccl-tests, every unit is a power of 1024.
std::optional<uint64_t> parseSize(const std::string& text);

// Such as "12 B" or "522.7 MiB".
std::string formatSize(uint64_t bytes);

}  // namespace tensorpipe::tools
