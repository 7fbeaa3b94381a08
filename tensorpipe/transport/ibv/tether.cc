#include <tensorpipe/transport/ibv/tether.h>

#include <array>

namespace tensorpipe::transport::ibv {
namespace {

// A message is this mark, its length in two bytes with the low one first, and its bytes.
constexpr std::string_view kMark = "TPIBV1";
constexpr size_t kHeaderBytes = kMark.size() + 2;

}  // namespace

Tether::Tether(loop::Engine& engine, std::shared_ptr<Connection> socket,
               std::function<void(std::string_view)> onMessage,
               std::function<void(const Error&)> onEnd)
    : Poller(engine),
      socket_(std::move(socket)),
      onMessage_(std::move(onMessage)),
      onEnd_(std::move(onEnd)) {
  socket_->setUser(this);
  activate();
}

void Tether::send(std::string_view message) {
  if (!socket_) return;
  output_ += kMark;
  output_ += {static_cast<char>(message.size()), static_cast<char>(message.size() >> 8)};
  output_ += message;
  writeSome();
  if (!output_.empty()) activate();
}

void Tether::hangUp() {
  socket_.reset();
  deactivate();
}

bool Tether::writeSome() {
  if (output_.empty()) return false;
  const size_t count = socket_->write(std::array{pieceOf(output_.data(), output_.size())});
  output_.erase(0, count);
  // The reason reaches the reading side too, after what the peer had sent.
  if (socket_->writeError()) output_.clear();
  return count > 0;
}

bool Tether::poll() {
  const bool wrote = writeSome();
  // A peer that does not read its answers is not given more to answer.
  if (!output_.empty()) return wrote;
  std::array<char, 4096> bytes;
  const size_t count = socket_->read(std::array{pieceOf(bytes.data(), bytes.size())}, false);
  if (count > 0) {
    input_.append(bytes.data(), count);
    deliver();
    return true;
  }
  const Error error = socket_->readError();
  if (error) onEnd_(error);
  return wrote || error;
}

void Tether::deliver() {
  while (socket_) {
    if (!kMark.starts_with(std::string_view(input_).substr(0, kMark.size()))) {
      return onEnd_(describe<ProtocolError>("the other end does not speak TensorPipe's ibv"));
    }
    if (input_.size() < kHeaderBytes) return;
    const size_t length = static_cast<uint8_t>(input_[kMark.size()]) |
                          static_cast<uint8_t>(input_[kMark.size() + 1]) << 8;
    if (input_.size() < kHeaderBytes + length) return;
    onMessage_(std::string_view(input_).substr(kHeaderBytes, length));
    input_.erase(0, kHeaderBytes + length);
  }
}

loop::Poller::Armed Tether::arm() {
  return socket_->arm({.input = output_.empty(), .room = !output_.empty()}) ? Armed::kYes
                                                                            : Armed::kBusy;
}

void Tether::disarm() {
  socket_->disarm();
}

}  // namespace tensorpipe::transport::ibv
