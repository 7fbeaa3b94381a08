// One row of the table: what it measures, and both sides' part in it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::tools {

// The side that connects leads: it tells the other each row, takes the times and prints.
struct Row {
  // Of one tensor.
  uint64_t bytes = 0;
  uint64_t tensors = 1;
  uint64_t iterations = 0;
  uint64_t warmups = 0;
  uint64_t checks = 1;
  // "echo", "stream" or "duplex".
  std::string mode = "echo";
  // "blocking" or "callbacks".
  std::string interface = "blocking";
  uint64_t window = 16;
  // The leader's memory, and the follower's.
  std::string source = "cpu";
  std::string target = "cpu";
  std::string memory = "plain";
  uint64_t offset = 0;
  bool payloads = false;
  bool separate = false;
};

struct RowResult {
  // For one message, one way.
  double seconds = 0;
  // Half of each round trip of an echo, in rising order.
  std::vector<double> latencies;
  // On both sides together.
  uint64_t wrongBytes = 0;
};

RowResult leadRow(Pipe& pipe, const Row& row);
void endRows(Pipe& pipe);

// Serves until the leader calls endRows. Returns the wrong bytes that this side received.
uint64_t followRows(Pipe& pipe);

}  // namespace tensorpipe::tools
