// The part of an operation that runs in the call: checks, encoding, and GPU events.
#pragma once

#include <tensorpipe/core/op.h>

namespace tensorpipe::core {

// Host buffers go in the message's own frame while they come to no more than `inlineBytes`.
Error prepareWrite(Op& op, const Message& message, size_t inlineBytes);
Error prepareRead(Op& op, const Allocation& allocation);
Error prepareRecvInto(Op& op, const Message& message);

// "payload 2" or "tensor 0".
std::string nameOfBuffer(size_t index, size_t payloads);

}  // namespace tensorpipe::core
