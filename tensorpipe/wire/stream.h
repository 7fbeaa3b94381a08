#pragma once

#include <cstddef>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/pieces.h>

namespace tensorpipe::wire {

// Ordered bytes in both directions. No call blocks, and none keeps the pieces that it is given.
class Stream {
 public:
  virtual ~Stream() = default;

  // Each returns the bytes moved. Zero means "not now", or the end if the matching error is set.
  // `bulk` says that the target is too large to stay in the cache.
  virtual size_t write(Pieces pieces) = 0;
  virtual size_t read(Pieces pieces, bool bulk) = 0;

  // False only if read would move nothing and report nothing. For a stream that can tell cheaply.
  virtual bool mayHaveInput() const { return true; }

  // How many of the written bytes would be lost if this process exited now.
  virtual size_t undelivered() { return 0; }

  // Whether the kernel copies a write to the start of a page. See FrameWriter::stagger.
  virtual bool copiesToPages() const { return false; }

  // How many bytes are worth reading before it is known where they belong.
  virtual size_t readAhead() const { return 4096; }

  // Tells of an orderly close past the bytes, for when its last frame finds no room. Few can.
  virtual void markClosed() {}
  virtual bool closedInOrder() const { return false; }

  // Set only once everything that arrived has been read. EOFError if the other end went away.
  const Error& readError() const { return readError_; }
  const Error& writeError() const { return writeError_; }

 protected:
  Error readError_;
  Error writeError_;
};

}  // namespace tensorpipe::wire
