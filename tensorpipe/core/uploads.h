#pragma once

#include <list>

#include <tensorpipe/core/link.h>

namespace tensorpipe::core {

// Host bytes that come in a message's own frame, and that the reader wants on a GPU.
class Uploads {
 public:
  explicit Uploads(Link& link) : link_(link) {}

  // Returns where the item's bytes must be put. The message has `inlineBytes` in all.
  char* stage(Op& op, const Item& target, size_t length, size_t inlineBytes);
  // All that has been staged has arrived. Each upload is one of its operation's jobs.
  void start() {
    if (TP_UNLIKELY(!staged_.empty())) startStaged();
  }
  // What has been staged will never arrive.
  void dropStaged() { staged_.clear(); }

  void advance() {
    if (TP_UNLIKELY(!idle())) running_.remove_if([](const Upload& upload) { return upload.done; });
  }
  void abandonAll();
  bool idle() const { return running_.empty(); }

 private:
  struct Upload {
    Op& op;
    Chunk target;
    std::unique_ptr<char[]> bytes;
    bool done = false;
  };

  void startStaged();

  Link& link_;
  std::list<Upload> staged_;
  std::list<Upload> running_;
};

}  // namespace tensorpipe::core
