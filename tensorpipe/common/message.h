#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/optional.h>

namespace tensorpipe {

// What a writer sends. Metadata is copied in the call. Payloads and tensors are borrowed until the
// write completes.
class TP_VISIBLE Message {
 public:
  struct TP_API Payload {
    void* data = nullptr;
    size_t length = 0;
    std::string metadata;
  };

  struct TP_API Tensor {
    Buffer buffer;
    size_t length = 0;
    // A hint that reaches the reader unchanged. The reader's buffer decides where the bytes go.
    optional<Device> targetDevice;
    std::string metadata;
  };

  std::string metadata;
  std::vector<Payload> payloads;
  std::vector<Tensor> tensors;
};

// What a reader learns of a message before it provides memory for it.
class TP_VISIBLE Descriptor final {
 public:
  struct TP_API Payload {
    size_t length = 0;
    std::string metadata;
  };

  struct TP_API Tensor {
    size_t length = 0;
    Device sourceDevice;
    optional<Device> targetDevice;
    std::string metadata;
    // The reader may take a view of it instead of a copy: see core/lending.h.
    bool lent = false;
  };

  std::string metadata;
  std::vector<Payload> payloads;
  std::vector<Tensor> tensors;
};

// The reader's memory: one entry for each payload and tensor of the descriptor, of that length.
class TP_VISIBLE Allocation final {
 public:
  struct TP_API Payload {
    void* data = nullptr;
  };

  struct TP_API Tensor {
    Buffer buffer;
  };

  std::vector<Payload> payloads;
  std::vector<Tensor> tensors;
};

}  // namespace tensorpipe
