// Messages whose tensors are not copied. See docs/sharing.md.
#pragma once

#include <vector>

#include <tensorpipe/core/pipe.h>
#include <tensorpipe/share/lease.h>
#include <tensorpipe/share/memory.h>
#include <tensorpipe/share/view.h>

namespace tensorpipe::share {

// Pipe::send, but each tensor that lies in share::Memory is lent if the peer can map it, and then
// the send does not wait for the receiver. All else is copied. Until the lease is done, the peer
// sees what is written to a lent tensor. Any kind of receive works: only borrow and View::target
// make views, and the others copy.
TP_API Outcome lend(Pipe& pipe, const Message& message, Lease& lease, Timeout timeout = kForever);

// The first half of lend, for use with write or startSend: puts tokens in place of the buffers that
// can be lent. Send the message once, on this pipe, and call Lease::withdraw if that fails or is
// cancelled. It waits only for a pipe that is not yet established, and for a GPU tensor's stream.
TP_API Error prepareLoan(Pipe& pipe, Message& message, Lease& lease, Timeout timeout = kForever);

// A received message. Each tensor that was lent is a view. The rest is in host memory that it owns.
class TP_API BorrowedMessage final : public Message {
 public:
  // One for each tensor, empty unless that was lent. The tensor's buffer is the view's memory.
  std::vector<View> views;

  // Gives it the descriptor's shape, with a view's target as the buffer of each lent tensor.
  Error allocate(const Descriptor& descriptor);

 private:
  OwnedMessage copies_;
};

// Pipe::recv, but with no copy of what was lent. It first lets go of the message's earlier views.
TP_API Outcome borrow(Pipe& pipe, BorrowedMessage& message, Timeout timeout = kForever);

}  // namespace tensorpipe::share
