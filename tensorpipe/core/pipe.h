#pragma once

#include <functional>
#include <memory>
#include <string>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/info.h>
#include <tensorpipe/core/message.h>
#include <tensorpipe/core/operation.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe {

namespace core {
class PipeState;
}

// Ordered messages to and from one peer. Every call may come from any thread, and before the pipe
// is established. docs/contract.md says what it promises.
class TP_VISIBLE Pipe final {
 public:
  using read_descriptor_callback_fn = std::function<void(const Error&, Descriptor)>;
  using read_callback_fn = std::function<void(const Error&)>;
  using write_callback_fn = std::function<void(const Error&)>;

  // Pipes come from Context::connect and Listener::accept.
  TP_API explicit Pipe(std::shared_ptr<core::PipeState> state);
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  // Closes it.
  TP_API ~Pipe();

  // The callback API. These never block, and each callback fires exactly once.

  // The buffers are borrowed until the callback.
  TP_API void write(Message message, write_callback_fn fn);
  // Describes the next message. The one after it is described once read has been called.
  TP_API void readDescriptor(read_descriptor_callback_fn fn);
  // Receives the message that was last described. The buffers are borrowed until the callback.
  TP_API void read(Allocation allocation, read_callback_fn fn);

  // The blocking API. These run the context's engine, and so its callbacks, on the calling thread.
  // They cannot be called from a callback of the same context. A mistake fails only the call.

  // No other call needs this first. It tells whether connect has worked.
  TP_API Outcome awaitEstablished(Timeout timeout = kForever);
  TP_API Outcome send(const Message& message, Timeout timeout = kForever);
  // Describes the next message, which stays.
  TP_API Outcome peek(Descriptor& descriptor, Timeout timeout = kForever);
  // Receives the next message into host memory that `message` owns.
  TP_API Outcome recv(OwnedMessage& message, Timeout timeout = kForever);
  // Receives the next message into the buffers of `message`, and sets its metadata. If the numbers
  // or lengths differ, that is a LogicError and the message stays.
  TP_API Outcome recvInto(Message& message, Timeout timeout = kForever);

  // The same operations without the wait. startSend needs only the buffers after it returns.
  TP_API Operation startSend(const Message& message);
  TP_API Operation startPeek(Descriptor& descriptor);
  TP_API Operation startRecv(OwnedMessage& message);
  TP_API Operation startRecvInto(Message& message);

  // PipeOptions::remoteName on the side that connected; the peer context's name on the other.
  TP_API const std::string& getRemoteName();

  // Waits for a callback that is running on another thread to return.
  TP_API PipeInfo info() const;

  // Pending and later operations fail with PipeClosedError. Completed writes are still delivered.
  TP_API void close();

 private:
  friend struct core::Access;

  const std::shared_ptr<core::PipeState> state_;
};

}  // namespace tensorpipe
