#pragma once

#include <tensorpipe/common/message.h>

#include "encoder.h"
#include "manifest.h"

namespace tensorpipe::python {

// A nest as a message of the library, with the objects whose memory that borrows.
class Parcel {
 public:
  // With `lending`, a strided tensor in shareable memory is not compacted.
  Parcel(Encoded encoded, int64_t tag, bool lending);

  static Message greeting(bool allowPickle);

  Message& message() { return message_; }

 private:
  void findTies();
  bool tie(size_t index, size_t previous, size_t cover);
  void addOwner(Leaf& leaf, Entry& entry, bool lending);
  void addRows(const Blocks& blocks, const Tensor& whole, Entry& entry);
  void addBuffer(const Place& place, char* data, size_t length);
  size_t indexOf(const DType& dtype);

  Encoded encoded_;
  Manifest manifest_;
  // Entries that take the layout of their base, which may be compacted.
  std::vector<Entry*> twins_;
  std::unordered_map<std::string, size_t> dtypeIndices_;
  Message message_;
};

}  // namespace tensorpipe::python
