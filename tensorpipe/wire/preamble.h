// The first bytes from each side, which are the same in every version of the wire.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <tensorpipe/common/error.h>

namespace tensorpipe::wire {

constexpr uint16_t kVersion = 2;
constexpr size_t kPreambleBytes = 21;

std::string preamble(uint16_t version = kVersion);

// Fails as soon as the bytes so far cannot begin this version's preamble, and says who sent them.
Error checkPreamble(std::string_view bytes);
bool isOtherVersion(std::string_view bytes);

}  // namespace tensorpipe::wire
