#pragma once

#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/transport/connection.h>
#include <tensorpipe/wire/frame_reader.h>
#include <tensorpipe/wire/frame_writer.h>

namespace tensorpipe::core {

// The frames of one connection's handshake, within its limits of size and time. It reads no byte
// past the frame in hand. Any of its callbacks may destroy it, and none runs inside its calls.
class Dialogue final : private loop::Poller {
 public:
  using OnError = std::function<void(const Error&)>;

  // Starts the connection. The side that dials greets first; the other answers only a greeting.
  Dialogue(loop::Engine& engine, std::shared_ptr<transport::Connection> connection,
           const Limits& limits, std::chrono::milliseconds time, bool dials, OnError onError);
  ~Dialogue() override;

  template <class Frame>
  void say(const Frame& frame) {
    writer_.add(frame);
    activate();
  }

  // Any other frame is an error, and so is a Refusal.
  template <class Frame>
  void expect(std::function<void(Frame&)> onFrame) {
    expected_ = Frame::kKind;
    onFrame_ = [this, onFrame = std::move(onFrame)](std::string_view head) {
      Frame frame;
      wire::decode(head, frame) ? onFrame(frame) : fail(malformed());
    };
  }

  // Stops reading, and calls back once all that was said has been written.
  void conclude(std::function<void()> then);
  // Ends the dialogue.
  std::shared_ptr<transport::Connection> release();

  transport::Connection& connection() const { return *connection_; }
  bool greeted() const { return greeted_; }

 private:
  static Error malformed();

  bool poll() override;
  Armed arm() override;
  void disarm() override;
  bool readPreamble();
  bool readFrame();
  Error hangUp(const Error& cause) const;
  void fail(const Error& error);

  std::shared_ptr<transport::Connection> connection_;
  const size_t longestHead_;
  const bool dials_;
  OnError onError_;
  wire::FrameReader reader_;
  wire::FrameWriter writer_;
  loop::Timer timer_;
  std::string preamble_;
  bool greeted_ = false;
  wire::Kind expected_{};
  std::function<void(std::string_view)> onFrame_;
  std::function<void()> onWritten_;
};

}  // namespace tensorpipe::core
