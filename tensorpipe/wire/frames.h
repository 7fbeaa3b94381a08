// Every frame of the wire. docs/wire.md says how they follow each other.
#pragma once

#include <bit>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <tensorpipe/wire/codec.h>

namespace tensorpipe::wire {

static_assert(std::endian::native == std::endian::little, "libnop writes numbers as they lie");

enum class Kind : uint8_t {
  kMessage,
  kData,
  kCredit,
  kRequest,
  kOffer,
  kTaken,
  kConfirm,
  kDecline,
  kCancel,
  kNote,
  kGoodbye,
  kHello,
  kProof,
  kRefusal,
  kWelcome,
  kSetup,
};

// A frame is this header, a head that is parsed, and a body that goes straight to its buffers.
class Header {
 public:
  static constexpr size_t kLongestHead = (size_t{1} << 28) - 1;

  Header() = default;
  Header(Kind kind, size_t headLength, size_t bodyLength)
      : bits_(static_cast<uint64_t>(kind) | headLength << 4 | bodyLength << 32) {}

  static Header at(const char* bytes) {
    Header header;
    std::memcpy(&header.bits_, bytes, sizeof header.bits_);
    return header;
  }

  Kind kind() const { return static_cast<Kind>(bits_ & 15); }
  size_t headLength() const { return bits_ >> 4 & kLongestHead; }
  size_t bodyLength() const { return bits_ >> 32; }
  size_t frameLength() const { return sizeof bits_ + headLength() + bodyLength(); }

 private:
  uint64_t bits_ = 0;
};

// A chunk's id is its load's id and its number in that load.
constexpr int kChunkNumberBits = 24;
constexpr uint64_t chunkId(uint64_t load, uint64_t number) {
  return load << kChunkNumberBits | number;
}
constexpr uint64_t loadOf(uint64_t chunk) {
  return chunk >> kChunkNumberBits;
}
// Of one load, offered and not yet taken.
constexpr size_t kMostOpenChunks = 4096;

// Its body is the next bytes of a chunk.
struct Data {
  static constexpr Kind kKind = Kind::kData;
  uint64_t chunk = 0;
  NOP_STRUCTURE(Data, chunk);
};

// This many bytes of message frames have been read.
struct Credit {
  static constexpr Kind kKind = Kind::kCredit;
  uint64_t bytes = 0;
  NOP_STRUCTURE(Credit, bytes);
};

// The receiver asks for a load: some of the buffers that a message held back.
struct Request {
  static constexpr Kind kKind = Kind::kRequest;
  uint64_t load = 0;
  uint64_t message = 0;
  // In the sender's list.
  uint32_t route = 0;
  bool targetOnHost = true;
  // Pairs of a first held buffer and a count.
  std::vector<uint32_t> runs;
  NOP_STRUCTURE(Request, load, message, route, targetOnHost, runs);
};

inline void appendToRuns(std::vector<uint32_t>& runs, uint32_t held) {
  if (runs.empty() || runs.end()[-2] + runs.back() != held) runs.insert(runs.end(), {held, 0});
  runs.back()++;
}

// The next chunk of a load can be pulled.
struct Offer {
  static constexpr Kind kKind = Kind::kOffer;
  uint64_t chunk = 0;
  uint64_t length = 0;
  std::string locator;
  NOP_STRUCTURE(Offer, chunk, length, locator);
};

struct Taken {
  static constexpr Kind kKind = Kind::kTaken;
  uint64_t chunk = 0;
  NOP_STRUCTURE(Taken, chunk);
};

// The chunk was still exposed when the sender heard that it was taken.
struct Confirm {
  static constexpr Kind kKind = Kind::kConfirm;
  uint64_t chunk = 0;
  NOP_STRUCTURE(Confirm, chunk);
};

// The sender gives a load up.
struct Decline {
  static constexpr Kind kKind = Kind::kDecline;
  uint64_t load = 0;
  std::string reason;
  NOP_STRUCTURE(Decline, load, reason);
};

// The receiver gives a load up.
struct Cancel {
  static constexpr Kind kKind = Kind::kCancel;
  uint64_t load = 0;
  std::string reason;
  NOP_STRUCTURE(Cancel, load, reason);
};

struct Note {
  static constexpr Kind kKind = Kind::kNote;
  // In the list of the side that gets it.
  uint32_t route = 0;
  std::string bytes;
  NOP_STRUCTURE(Note, route, bytes);
};

// The last frame. The reason is empty for an orderly close.
struct Goodbye {
  static constexpr Kind kKind = Kind::kGoodbye;
  std::string reason;
  NOP_STRUCTURE(Goodbye, reason);
};

// The handshake.

struct Hello {
  static constexpr Kind kKind = Kind::kHello;
  // Empty if this side has no key.
  std::string nonce;
  // Empty on a pipe's first connection, and from the listener.
  std::string ticket;
  NOP_STRUCTURE(Hello, nonce, ticket);
};

struct Proof {
  static constexpr Kind kKind = Kind::kProof;
  std::string mac;
  NOP_STRUCTURE(Proof, mac);
};

struct Refusal {
  static constexpr Kind kKind = Kind::kRefusal;
  bool aboutKey = false;
  std::string reason;
  NOP_STRUCTURE(Refusal, aboutKey, reason);
};

// What one side accepts.
struct Terms {
  uint64_t metadataBytes = 0;
  uint64_t tensorsPerMessage = 0;
  uint64_t messageBytes = 0;
  uint64_t unreadBytes = 0;
  // The kinds of its channels.
  std::vector<std::string> routes;
  NOP_STRUCTURE(Terms, metadataBytes, tensorsPerMessage, messageBytes, unreadBytes, routes);
};

// A transport that the listener prefers, with its address or else why it has none.
struct Upgrade {
  std::string kind;
  std::string address;
  std::string problem;
  NOP_STRUCTURE(Upgrade, kind, address, problem);
};

// Empty in answer to a ticket.
struct Welcome {
  static constexpr Kind kKind = Kind::kWelcome;
  Terms terms;
  std::string ticket;
  std::vector<Upgrade> upgrades;
  NOP_STRUCTURE(Welcome, terms, ticket, upgrades);
};

// Makes the connection that it comes on the pipe's.
struct Setup {
  static constexpr Kind kKind = Kind::kSetup;
  Terms terms;
  std::string name;
  uint64_t pipeId = 0;
  std::map<std::string, std::string> passedOverTransports;
  NOP_STRUCTURE(Setup, terms, name, pipeId, passedOverTransports);
};

}  // namespace tensorpipe::wire
