#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <tools/support/pattern.h>

namespace tensorpipe::tools {

// A model's named tensors, and where their bytes come from.
class Model {
 public:
  struct Tensor {
    std::string name;
    uint64_t length = 0;
    uint64_t fileOffset = 0;
  };

  // Reads and checks the file's header.
  static Model fromSafetensors(const std::string& path);
  // The names and shapes of GPT-2 (124M), with made-up values.
  static Model likeGpt2();

  const std::vector<Tensor>& tensors() const { return tensors_; }
  std::string describe() const;

  // Calls `visit` with each tensor's index and bytes, in order.
  void forEachTensor(const std::function<void(size_t, Bytes)>& visit) const;

 private:
  // Empty if the values are made up.
  std::string path_;
  std::vector<Tensor> tensors_;
};

}  // namespace tensorpipe::tools
