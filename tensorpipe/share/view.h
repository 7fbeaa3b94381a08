#pragma once

#include <cstddef>
#include <memory>

#include <tensorpipe/common/buffer.h>
#include <tensorpipe/common/device.h>

namespace tensorpipe::share {

// A tensor that a peer has lent: the peer's own memory, to read and to write. It stays valid after
// the pipe is closed and after the peer has died. Copies refer to the same tensor, which goes back
// with the last of them, on any thread. For a GPU tensor that synchronises the device.
class TP_VISIBLE View {
 public:
  View() = default;
  View(std::shared_ptr<void> data, size_t size, Device device, Buffer buffer)
      : data_(std::move(data)), size_(size), device_(std::move(device)), buffer_(buffer) {}

  explicit operator bool() const { return data_ != nullptr; }
  void* data() const { return data_.get(); }
  size_t size() const { return size_; }
  // As this process numbers it.
  const Device& device() const { return device_; }
  // Its memory, on the default stream.
  const Buffer& buffer() const { return buffer_; }

  // What to give read or recvInto, in place of memory, for a tensor whose descriptor says `lent`.
  // This object then becomes the view, and must stay where it is until the receive is done.
  TP_API Buffer target();

 private:
  std::shared_ptr<void> data_;
  size_t size_ = 0;
  Device device_;
  Buffer buffer_;
};

}  // namespace tensorpipe::share
