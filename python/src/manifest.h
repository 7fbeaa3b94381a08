#pragma once

#include <string>
#include <vector>

#include <tensorpipe/common/message.h>

#include "format.h"
#include "framework.h"

namespace tensorpipe::python {

// One tensor of a message. They stand in the order of the nest.
struct Entry {
  enum class Form : uint8_t {
    // Its bytes are the next `pieces` buffers of the message, of equal length.
    kOwner,
    // It lies `offset` bytes into the owner `base`.
    kView,
    // It is the same object as `base`, which is an owner or a view.
    kRepeat,
  };

  Form form = Form::kOwner;
  Kind kind = Kind::kNumpy;
  uint8_t traits = 0;
  // Into Manifest::dtypes.
  size_t dtype = 0;
  Layout layout;
  size_t pieces = 0;
  size_t base = 0;
  int64_t offset = 0;
  // Whether others are views or repeats of it. Only the receiver sets this.
  bool shared = false;
};

// What stands before the nest. It lets a receiver provide memory without building any object.
struct Manifest {
  // Each side's first message is a greeting, which has nothing else.
  enum class Purpose : uint8_t { kObject, kGreeting, kGreetingThatAllowsPickle };

  struct Type {
    std::string name;
    int64_t itemSize = 0;
  };

  Purpose purpose = Purpose::kObject;
  int64_t tag = 0;
  std::vector<Type> dtypes;
  std::vector<Entry> entries;

  void write(Writer& writer) const;
  // Raises ProtocolError unless every tensor lies within the descriptor's buffers.
  static Manifest read(Reader& reader, const Descriptor& descriptor);
};

}  // namespace tensorpipe::python
