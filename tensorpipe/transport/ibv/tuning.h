// The thresholds of the RDMA backends. They follow from the known costs of RDMA cards, and have not
// been measured on one.
#pragma once

#include <array>
#include <cstdint>

#include <tensorpipe/common/tuning.h>

namespace tensorpipe::tuning {

// A ring holds what 200 Gb/s moves in 20 us. The smaller sizes serve when memory cannot be locked.
constexpr std::array<size_t, 3> kIbvRingBytes = {512 * kKiB, 64 * kKiB, 8 * kKiB};
// Up to about this size, copying a message twice costs less than registering it on both sides.
constexpr size_t kIbvInlineMessageBytes = 512 * kKiB;
// A write is posted in steps, so that the card's work overlaps the copy.
constexpr size_t kIbvRingStep = 64 * kKiB;
constexpr uint32_t kIbvSendDepth = 128;
constexpr uint32_t kIbvReceiveDepth = 256;
// Bytes that ride in the work request, which saves the card a fetch.
constexpr uint32_t kIbvInlineBytes = 128;

// About 1 s between tries. Large fabrics see false failures with less.
constexpr int kIbvTimeout = 18;
// Soft-RoCE takes 7 as endless.
constexpr uint8_t kIbvRetries = 6;
// Long enough for one lost packet.
constexpr auto kIbvProbeTime = 1500ms;
constexpr size_t kIbvPairsToTry = 3;

// Below this average size, registering each piece costs more than copying it twice.
constexpr size_t kSmallestRdmaPiece = 64 * kKiB;
// A load is cut into this many chunks, within the sizes below, and this many are exposed at a
// time. One is then registered while another is read.
constexpr size_t kRdmaChunks = 8;
constexpr size_t kSmallestRdmaChunk = 512 * kKiB;
constexpr size_t kLargestRdmaChunk = 16 * kMiB;
// Soft-RoCE answers a read in one burst, and from 4 MiB on overflows the kernel's queue of packets.
constexpr uint32_t kLongestRdmaRead = 1 * kMiB;
// RegisteredMemory is registered in blocks of this size, each on first use.
constexpr size_t kRdmaKeptBlock = 64 * kMiB;

}  // namespace tensorpipe::tuning
