// Frames as bytes, for playing a peer.
#pragma once

#include <string>

#include <tensorpipe/wire/frames.h>

namespace tensorpipe::test {

inline std::string bytesOf(wire::Header header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

inline std::string framed(wire::Kind kind, const std::string& head, size_t bodyLength) {
  return bytesOf({kind, head.size(), bodyLength}) + head + std::string(bodyLength, '!');
}

template <class Frame>
std::string framed(const Frame& frame, size_t bodyLength = 0) {
  return framed(Frame::kKind, wire::encode(frame), bodyLength);
}

}  // namespace tensorpipe::test
