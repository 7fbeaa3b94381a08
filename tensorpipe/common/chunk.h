// The unit in which backends move bytes, and the little that the core knows of GPUs.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/error.h>
#include <tensorpipe/common/pieces.h>

namespace tensorpipe {

namespace loop {
class Engine;
}

using Done = std::function<void(const Error&)>;

// Whose memory a buffer is.
struct Place {
  // Null for host memory.
  Accelerator* accelerator = nullptr;
  int device = 0;

  bool operator==(const Place&) const = default;
};

// The work that was on an operation's streams when it was called. Only its accelerator looks
// inside.
class Fence {
 public:
  virtual ~Fence() = default;
};

// A run of buffers, or of parts of them, in one place. The two sides of a transfer hold chunks with
// the same id, whose pieces have the same lengths. None is empty.
struct Chunk {
  // Unique among the chunks in flight in one direction of one pipe.
  uint64_t id = 0;
  std::vector<iovec> pieces;
  size_t length = 0;
  Place place;
  // Set for GPU memory, which must not be touched before it.
  std::shared_ptr<Fence> fence;
  // Whether the other side's memory is host memory.
  bool peerOnHost = true;
  // Set once nobody wants the result. Work on the chunk should then end as soon as is safe.
  bool abandoned = false;
  // Set while the receiver has not asked for it. Until then it has no id.
  bool guessed = false;
};

// Cuts the next `bytes`, or what is left, off a chunk. `uncut` walks over its pieces.
inline Chunk cutChunk(const Chunk& whole, Cursor& uncut, size_t bytes, uint64_t id) {
  Chunk chunk{id, {}, 0, whole.place, whole.fence, whole.peerOnHost, false, whole.guessed};
  if (bytes >= whole.length) chunk.pieces.reserve(whole.pieces.size());
  chunk.length = uncut.take(bytes, chunk.pieces);
  return chunk;
}

// A GPU runtime. There is one of each in a process, and it is never destroyed.
class Accelerator {
 public:
  struct Stream {
    int device;
    void* handle;

    bool operator==(const Stream&) const = default;
  };

  // An allocation, or a part of one.
  struct Region {
    const char* begin = nullptr;
    const char* end = nullptr;
    int device = 0;
  };

  virtual ~Accelerator() = default;

  // Device::type of its memory.
  virtual const std::string& deviceType() const = 0;

  // These two run on any thread, usually inside write or read. `pointer` is not null.
  virtual Error locate(const void* pointer, size_t length, Region& region) = 0;
  virtual Error record(std::span<const Stream> streams, std::shared_ptr<Fence>& fence) = 0;

  // Copies host bytes, which came in a message's own frame, into `target`. Both stay valid until
  // `done` is called, on the engine, in this call or later.
  virtual void upload(loop::Engine& engine, const char* bytes, const Chunk& target, Done done) = 0;
};

}  // namespace tensorpipe
