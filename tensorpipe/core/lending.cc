#include <tensorpipe/core/lending.h>

#include <algorithm>
#include <set>

#include <tensorpipe/channel/shared/channel.h>
#include <tensorpipe/channel/shared/factory.h>
#include <tensorpipe/common/log.h>
#include <tensorpipe/core/access.h>
#include <tensorpipe/core/pipe_state.h>
#include <tensorpipe/share/lender.h>

namespace tensorpipe::share {
namespace {

using channel::shared::Exports;
using core::Access;

// One for each tensor. Those without a block are copied.
using Offers = std::vector<Lender::Offer>;

Timeout timeUntil(loop::Deadline deadline) {
  if (deadline == loop::kNever) return kForever;
  return std::max(deadline - loop::Clock::now(), loop::Clock::duration::zero());
}

Offers findBlocks(const Message& message) {
  Offers offers(message.tensors.size());
  for (size_t i = 0; i < offers.size(); i++) {
    const Message::Tensor& tensor = message.tensors[i];
    const DeviceMemory memory = tensor.buffer.deviceMemory();
    auto block = tensor.length > 0 ? Block::find(memory.ptr, tensor.length) : nullptr;
    if (block && block->segment().medium().accelerator() == memory.accelerator) {
      offers[i] = {std::move(block), memory.ptr};
    }
  }
  return offers;
}

// What came of one visit to the pipe's engine.
struct Arrangement {
  bool established = false;
  // Set once the peer has the segment of every offer that still has a block.
  std::shared_ptr<Account> account;
  // Otherwise, the answer that must come first, if any.
  std::shared_future<bool> awaited;
};

bool isReady(const std::shared_future<bool>& answer) {
  return answer.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void arrange(Exports& exports, Offers& offers, Arrangement& result) {
  for (Lender::Offer& offer : offers) {
    if (!offer.block) continue;
    Segment& segment = offer.block->segment();
    Error error;
    if (!segment.onHost()) {
      const std::shared_future<bool> usable = exports.ask(segment);
      if (!isReady(usable)) {
        result.awaited = usable;
        return;
      }
      if (!usable.get()) error = describe<RouteError>("the peer cannot use its GPU");
    }
    if (!error) error = exports.announce(segment);
    if (!error) continue;
    logDecision("a tensor is copied, not lent: ", error.what());
    offer.block.reset();
  }
  if (const Error error = exports.openAccount(result.account)) {
    logDecision("a message is copied, not lent: ", error.what());
  }
}

Arrangement tryToArrange(Pipe& pipe, Offers& offers) {
  Arrangement result;
  Access::withChannel(pipe, channel::shared::kKind, [&](channel::Channel* channel) {
    result.established = channel != nullptr;
    auto* shared = dynamic_cast<channel::shared::SharedChannel*>(channel);
    if (shared != nullptr && shared->exports() != nullptr) {
      arrange(*shared->exports(), offers, result);
    }
  });
  return result;
}

// Leaves `account` null if nothing can be lent. A callback cannot wait, and copies instead.
Error arrange(Pipe& pipe, Offers& offers, loop::Deadline deadline,
              std::shared_ptr<Account>& account) {
  const bool mayWait = !Access::stateOf(pipe)->engine().heldByThisThread();
  Arrangement result = tryToArrange(pipe, offers);
  if (!result.established && mayWait) {
    const Outcome outcome = pipe.awaitEstablished(timeUntil(deadline));
    // Any other error is the send's to report.
    if (!outcome.ok()) return outcome.timedOut() ? outcome.error : Error();
    result = tryToArrange(pipe, offers);
  }
  while (result.awaited.valid() && mayWait) {
    if (result.awaited.wait_until(deadline) != std::future_status::ready) {
      return describe<TimeoutError>("the peer has not said whether it can use the GPU");
    }
    result = tryToArrange(pipe, offers);
  }
  account = std::move(result.account);
  return {};
}

// The peer may use a view at once, and shares no stream with this process.
Error finishStreams(const Message& message, const Offers& offers) {
  std::set<std::tuple<Medium*, int, void*>> finished;
  for (size_t i = 0; i < offers.size(); i++) {
    if (!offers[i].block || offers[i].block->segment().onHost()) continue;
    const Segment& segment = offers[i].block->segment();
    void* stream = message.tensors[i].buffer.deviceMemory().stream;
    if (!finished.emplace(&segment.medium(), segment.device().index, stream).second) continue;
    if (Error error = segment.medium().finish(segment.device().index, stream)) return error;
  }
  return {};
}

}  // namespace

Error prepareLoan(Pipe& pipe, Message& message, Lease& lease, Timeout timeout) {
  lease = {};
  Offers offers = findBlocks(message);
  if (std::ranges::none_of(offers, [](const auto& offer) { return offer.block != nullptr; })) {
    return {};
  }
  std::shared_ptr<Account> account;
  if (Error error = arrange(pipe, offers, loop::deadlineAfter(timeout), account)) return error;
  if (!account) return {};
  if (Error error = finishStreams(message, offers)) return error;

  lease = Lease(Lender::instance().lend(account, offers));
  for (size_t i = 0; i < offers.size(); i++) {
    if (offers[i].token == 0) continue;
    const Segment& segment = offers[i].block->segment();
    message.tensors[i].buffer =
        LoanBuffer{offers[i].token, {segment.medium().accelerator(), segment.device().index}};
  }
  return {};
}

Outcome lend(Pipe& pipe, const Message& message, Lease& lease, Timeout timeout) {
  const loop::Deadline deadline = loop::deadlineAfter(timeout);
  Message withTokens = message;
  if (Error error = prepareLoan(pipe, withTokens, lease, timeout)) return {std::move(error)};
  Outcome outcome = pipe.send(withTokens, timeUntil(deadline));
  if (!outcome.ok() && !outcome.pending) lease.withdraw();
  return outcome;
}

TP_OUT_OF_LINE Error BorrowedMessage::allocate(const Descriptor& descriptor) {
  Descriptor copied = descriptor;
  for (Descriptor::Tensor& tensor : copied.tensors) tensor.length = tensor.lent ? 0 : tensor.length;
  if (Error error = copies_.allocate(copied)) return error;
  payloads = copies_.payloads;
  tensors = copies_.tensors;
  views.assign(tensors.size(), {});
  for (size_t i = 0; i < tensors.size(); i++) {
    if (descriptor.tensors[i].lent) tensors[i] = {views[i].target(), descriptor.tensors[i].length};
  }
  return {};
}

Outcome borrow(Pipe& pipe, BorrowedMessage& message, Timeout timeout) {
  // Not on the engine: for a GPU this waits.
  message.views.clear();
  message.tensors.clear();
  const auto& state = Access::stateOf(pipe);
  core::Op& op = core::Op::make(core::Op::Kind::kBorrow, state.get());
  op.result = &message;
  return Access::await(op, {}, state, timeout);
}

}  // namespace tensorpipe::share
