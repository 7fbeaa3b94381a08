#include <tensorpipe/core/proof.h>

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <cstdlib>
#include <mutex>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/wire/preamble.h>

namespace tensorpipe::core {

namespace {

// OpenSSL tears itself down at exit, when the engine of a live context may be shaking hands.
struct OpenSslUse {
  std::mutex mutex;
  bool exiting = false;

  static void onExit() {
    auto& use = os::perProcess<OpenSslUse>();
    const std::lock_guard lock(use.mutex);
    use.exiting = true;
  }
};

bool hmacSha256(const std::string& key, const std::string& text, std::string& mac) {
  auto& use = os::perProcess<OpenSslUse>();
  const std::lock_guard lock(use.mutex);
  if (use.exiting) return false;
  mac.resize(SHA256_DIGEST_LENGTH);
  const bool computed = HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()),
                             reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                             reinterpret_cast<unsigned char*>(mac.data()), nullptr) != nullptr;
  // Registered after OpenSSL's handler, and so run before it.
  [[maybe_unused]] static const int kRegistered = std::atexit(OpenSslUse::onExit);
  return computed;
}

}  // namespace

Error Challenge::prove(channel::Endpoint prover, std::string& mac) const {
  if (diallerNonce.size() != kNonceBytes || listenerNonce.size() != kNonceBytes) {
    return describe<ProtocolError>("the peer sent a malformed challenge");
  }
  // The role keeps a proof from being reflected to the side that made it.
  const std::string text = wire::preamble() + (prover == channel::Endpoint::kConnect ? "D" : "L") +
                           diallerNonce + listenerNonce + ticket;
  if (!hmacSha256(key, text, mac)) {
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
