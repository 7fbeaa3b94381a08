#include <tensorpipe/wire/preamble.h>

#include <cstring>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::wire {

namespace {

using namespace std::string_view_literals;

// The original TensorPipe aborts on what it cannot parse. It reads this and the version as a
// request for a connection that it does not know, and hangs up.
constexpr std::string_view kMagic =
    "\x0d\0\0\0\0\0\0\0\xb8\x01\xb9\x01\x83"
    "tnpipe"sv;
static_assert(kMagic.size() + sizeof kVersion == kPreambleBytes);

// The original begins with a short length in 8 bytes, and then a libnop variant.
bool mayBeUpstream(std::string_view bytes) {
  return "\0\0\0\0\0\0\xb8"sv.starts_with(bytes.substr(std::min<size_t>(2, bytes.size()), 7));
}

}  // namespace

std::string preamble(uint16_t version) {
  return std::string(kMagic).append(reinterpret_cast<const char*>(&version), sizeof version);
}

bool isOtherVersion(std::string_view bytes) {
  return bytes.size() == kPreambleBytes && bytes.starts_with(kMagic) && bytes != preamble();
}

Error checkPreamble(std::string_view bytes) {
  if (!kMagic.starts_with(bytes.substr(0, kMagic.size()))) {
    if (!mayBeUpstream(bytes)) {
      return describe<ProtocolError>("the peer is not TensorPipe: it sent \"", printable(bytes),
                                     '"');
    }
    if (bytes.size() <= sizeof(uint64_t)) return {};
    return describe<ProtocolError>(
        "the peer is the original (upstream) TensorPipe, whose wire format is another");
  }
  if (bytes.size() < kPreambleBytes) return {};
  uint16_t version = 0;
  std::memcpy(&version, bytes.data() + kMagic.size(), sizeof version);
  if (version == kVersion) return {};
  return describe<ProtocolError>("the peer speaks version ", version,
                                 " of the wire and this side version ", kVersion,
                                 ": use one release of TensorPipe on both");
}

}  // namespace tensorpipe::wire
