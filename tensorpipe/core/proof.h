// How two sides show that they hold the same key without sending it.
#pragma once

#include <string>

#include <tensorpipe/channel/context.h>
#include <tensorpipe/common/error.h>

namespace tensorpipe::core {

constexpr size_t kNonceBytes = 16;

// What a connection's proofs are bound to.
struct Challenge {
  std::string key;
  std::string diallerNonce;
  std::string listenerNonce;
  std::string ticket;

  Error prove(channel::Endpoint prover, std::string& mac) const;
  Error verify(channel::Endpoint prover, const std::string& mac) const;
};

}  // namespace tensorpipe::core
