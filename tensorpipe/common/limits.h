#pragma once

#include <chrono>
#include <cstddef>

#include <tensorpipe/common/api.h>

namespace tensorpipe {

// What a context accepts from its peers. Peers learn the limits on messages in the handshake, so a
// message that exceeds one is refused where it is written.
struct TP_API Limits {
  // One frame of a handshake.
  size_t handshakeBytes = size_t{64} << 10;
  std::chrono::milliseconds handshakeTime{60'000};
  // Connections whose handshake is not over. Past it, the oldest silent one is dropped.
  size_t pendingHandshakes = 512;
  // Pipes that wait for accept on one listener. Past it, new clients wait in the handshake.
  size_t unacceptedPipes = 4096;
  // All metadata of one message, with a few bytes for each tensor. At most 256 MiB less a byte.
  size_t metadataBytes = size_t{128} << 20;
  // Payloads and tensors of one message.
  size_t tensorsPerMessage = size_t{1} << 20;
  size_t messageBytes = size_t{1} << 40;
  // What a pipe buffers for a reader that does not read. One more message may be on its way.
  size_t unreadBytes = size_t{4} << 20;
  // How long a peer's host may leave TCP packets unanswered before the pipe fails.
  std::chrono::milliseconds unreachableTime{60'000};
};

}  // namespace tensorpipe
