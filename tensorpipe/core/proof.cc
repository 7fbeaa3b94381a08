#include <tensorpipe/core/proof.h>

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/wire/preamble.h>

namespace tensorpipe::core {

Error Challenge::prove(channel::Endpoint prover, std::string& mac) const {
  if (diallerNonce.size() != kNonceBytes || listenerNonce.size() != kNonceBytes) {
    return describe<ProtocolError>("the peer sent a malformed challenge");
  }
  // The role keeps a proof from being reflected to the side that made it.
  const std::string text = wire::preamble() + (prover == channel::Endpoint::kConnect ? "D" : "L") +
                           diallerNonce + listenerNonce + ticket;
  mac.resize(SHA256_DIGEST_LENGTH);
  if (!HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
            reinterpret_cast<const unsigned char*>(text.data()), text.size(),
            reinterpret_cast<unsigned char*>(mac.data()), nullptr)) {
    return describe<AuthenticationError>("OpenSSL could not compute HMAC-SHA256");
  }
  return {};
}

Error Challenge::verify(channel::Endpoint prover, const std::string& mac) const {
  std::string expected;
  if (Error error = prove(prover, expected)) return error;
  if (mac.size() == expected.size() &&
      CRYPTO_memcmp(mac.data(), expected.data(), mac.size()) == 0) {
    return {};
  }
  return describe<AuthenticationError>("authentication failed: the two sides have different keys");
}

}  // namespace tensorpipe::core
