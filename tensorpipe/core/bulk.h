#pragma once

#include <map>

#include <tensorpipe/common/chunk.h>
#include <tensorpipe/wire/frame_reader.h>
#include <tensorpipe/wire/frame_writer.h>

namespace tensorpipe::core {

// Chunks that travel on the pipe's own connection, as data frames between the other frames.
class Bulk {
 public:
  explicit Bulk(wire::FrameWriter& writer) : writer_(writer) {}

  void send(const Chunk& chunk);
  void stopSending(const Chunk& chunk);
  // Queues one frame. False if there is none.
  bool feedOne() { return TP_UNLIKELY(!unfed_.empty()) && (feedFirst(), true); }

  void expect(const Chunk& chunk, Done done);
  void stopExpecting(const Chunk& chunk);
  bool expecting() const { return expectedBytes_ > 0; }
  Error onFrame(const wire::Data& data, size_t bodyLength);
  // Moves some of that frame's body. That of a chunk which nobody expects any more is dropped.
  size_t readBody(wire::FrameReader& reader, size_t most);

 private:
  struct Outgoing {
    Cursor cursor;
    size_t left;
    // Where in the stream its last frame so far ends.
    uint64_t end = 0;
  };

  struct Incoming {
    Cursor cursor;
    size_t length;
    size_t left;
    Done done;
  };

  void feedFirst();

  wire::FrameWriter& writer_;
  // By id, which is the order in which they were asked for.
  std::map<uint64_t, Outgoing> unfed_;
  std::map<uint64_t, Outgoing> fed_;
  std::map<uint64_t, Incoming> incoming_;
  size_t expectedBytes_ = 0;
  // The chunk of the frame that is being read, if that was expected when the frame began.
  std::map<uint64_t, Incoming>::iterator arriving_ = incoming_.end();
};

}  // namespace tensorpipe::core
