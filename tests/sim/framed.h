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

// `extras` are what the flags announce.
inline std::string messageOfOneTensor(uint8_t flags, uint64_t length, const std::string& extras,
                                      size_t bodyLength) {
  const std::string head = wire::encode(uint8_t{0}) + wire::encode(0U) + wire::encode(1U) +
                           wire::encode(flags) + wire::encode(length) + extras;
  return framed(wire::Kind::kMessage, head, bodyLength);
}

}  // namespace tensorpipe::test
