#pragma once

#include <functional>
#include <memory>
#include <string>

#include <tensorpipe/common/buffer.h>
#include <tools/support/pattern.h>

namespace tensorpipe::tools {

// Reads "cpu", "cuda" or "hip:1", in any letter case.
Device parseDevice(const std::string& text);

// One allocation, on the host or on a GPU.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual Buffer at(size_t offset) = 0;
  // Has `produce` write all of it, by way of the host if need be.
  virtual void write(const std::function<void(Bytes)>& produce) = 0;
  // Shows all of it to `consume`, by way of the host if need be.
  virtual void read(const std::function<void(Bytes)>& consume) = 0;
};

bool isHostKind(const std::string& kind);

// The kinds "shared" and "registered" are for the host, and "vmm", "async", "pinned" and "managed"
// for a GPU. On the other device they give "plain" memory.
std::unique_ptr<Memory> allocate(const Device& device, size_t bytes,
                                 const std::string& kind = "plain");

}  // namespace tensorpipe::tools
