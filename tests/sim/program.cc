#include <tests/sim/program.h>

#include <tensorpipe/core/error.h>
#include <tensorpipe/core/prepare.h>
#include <tests/sim/check.h>

namespace tensorpipe::test {
namespace {

using core::Op;

constexpr char kScribble = '\xee';

std::string pattern(uint64_t seed, size_t length) {
  std::string bytes(length, '\0');
  for (char& byte : bytes) byte = static_cast<char>((seed += 0x9e3779b97f4a7c15) >> 56);
  return bytes;
}

// The payloads and tensors of a Message or an Allocation, pointing into `buffers`.
template <class Target>
Target pointingAt(std::vector<std::string>& buffers, size_t payloads) {
  Target target;
  for (std::string& buffer : buffers) {
    char* data = buffer.empty() ? nullptr : buffer.data();
    if (target.payloads.size() < payloads) {
      target.payloads.push_back({data});
    } else {
      target.tensors.push_back({CpuBuffer{data}});
    }
  }
  return target;
}

}  // namespace

void Program::submit(Op& op, const Endpoint::Callback& callback) {
  op.classic = classic_;
  auto& ofItsKind = pending_[op.kind];
  ofItsKind.push_back(&op);
  endpoint_.submit(op, [this, callback, &ofItsKind](Op& done) {
    if (!done.error.isOfType<CancelledError>()) {
      TP_CHECK(!classic_ || ofItsKind.front() == &done);
      checkError(done.error);
    }
    ofItsKind.remove(&done);
    callback(done);
  });
}

void Program::checkError(const Error& error) {
  if (!firstError_) firstError_ = error;
  if (classic_) TP_CHECK(error.what() == firstError_.what());
  if (!error || !honest_) return;
  const bool peerClosed = peer_->closed_;
  const bool expected = (error.isOfType<PipeClosedError>() && closed_) ||
                        (error.isOfType<EOFError>() && peerClosed) ||
                        (error.isOfType<PeerLostError>() &&
                         (!peer_->endpoint_.alive() || !peer_->endpoint_.protocol().established()));
  if (!expected) failCheck(__FILE__, __LINE__, "nothing explains the error: " + error.what());
}

void Program::write() {
  const size_t number = written_.size();
  Written& sent = written_.emplace_back();
  sent.metadata = std::to_string(number) + std::string(choices_.size(9), '.');
  // Both sides take short cuts for a message that has the shape of the last.
  const Written* like = number > 0 && choices_.oneIn(2) ? &written_[number - 1] : nullptr;
  sent.contents.resize(like ? like->contents.size() : choices_.size(3));
  sent.payloads = like ? like->payloads : choices_.below(sent.contents.size() + 1);
  for (size_t i = 0; i < sent.contents.size(); i++) {
    const size_t length = like ? like->contents[i].size() : choices_.size(sizeBits_);
    sent.contents[i] = pattern((number * 8 + i) * 0x1234567890abcdef, length);
  }

  const auto buffers = lent_.insert(lent_.end(), sent.contents);
  auto message = pointingAt<Message>(*buffers, sent.payloads);
  message.metadata = sent.metadata;
  auto contents = sent.contents.begin();
  for (auto& payload : message.payloads) payload.length = contents++->size();
  for (auto& tensor : message.tensors) tensor.length = contents++->size();

  Op& op = Op::make(Kind::kWrite, nullptr);
  op.result = &sent;
  TP_CHECK(!core::prepareWrite(op, message, inlineBytes_));
  submit(op, [this, &sent, buffers](const Op& done) {
    TP_CHECK(*buffers == sent.contents);
    takeBack(buffers);
    if (sent.fate == Written::Fate::kWithdrawn) return;
    sent.fate = done.error ? Written::Fate::kFailed : Written::Fate::kSucceeded;
    cutShort_ |= done.error && classic_ && !eager_;
  });
}

void Program::askForMessage() {
  classic_ ? describe() : recv();
}

void Program::describe() {
  submit(Op::make(Kind::kDescribe, nullptr), [this](Op& done) {
    if (done.error) return onReadEnded(done.error);
    TP_CHECK(!described_);
    described_ = std::move(done.descriptor);
    if (eager_ || choices_.oneIn(2)) readDescribed();
  });
}

void Program::readDescribed() {
  if (!described_) return;
  const Descriptor descriptor = *std::exchange(described_, std::nullopt);
  Written* sent = honest_ ? &nextOfPeer(descriptor.metadata) : nullptr;
  const auto buffers = lent_.emplace(lent_.end());
  for (const auto& payload : descriptor.payloads) buffers->emplace_back(payload.length, kScribble);
  for (const auto& tensor : descriptor.tensors) buffers->emplace_back(tensor.length, kScribble);

  Op& op = Op::make(Kind::kRead, nullptr);
  TP_CHECK(!core::prepareRead(op, pointingAt<Allocation>(*buffers, descriptor.payloads.size())));
  submit(op, [this, sent, buffers](const Op& done) {
    if (!done.error && honest_) checkReceived(*sent, *buffers);
    takeBack(buffers);
    onReadEnded(done.error);
  });
}

void Program::recv() {
  const auto message = std::make_shared<OwnedMessage>();
  Op& op = Op::make(Kind::kRecv, nullptr);
  op.result = message.get();
  submit(op, [this, message](const Op& done) {
    if (!done.error && honest_) {
      Buffers buffers;
      const auto add = [&](void* data, size_t length) {
        buffers.emplace_back(static_cast<char*>(data), static_cast<char*>(data) + length);
      };
      for (const auto& payload : message->payloads) add(payload.data, payload.length);
      for (const auto& tensor : message->tensors)
        add(tensor.buffer.deviceMemory().ptr, tensor.length);
      checkReceived(nextOfPeer(message->metadata), buffers);
    }
    onReadEnded(done.error.isOfType<CancelledError>() ? Error() : done.error);
  });
}

void Program::onReadEnded(const Error& error) {
  readFailed_ |= error;
  if (eager_ && !error) askForMessage();
}

Program::Written& Program::nextOfPeer(const std::string& metadata) {
  while (peer_->written_.at(nextOfPeer_).fate == Written::Fate::kWithdrawn) nextOfPeer_++;
  Written& sent = peer_->written_[nextOfPeer_++];
  TP_CHECK(metadata == sent.metadata);
  return sent;
}

void Program::checkReceived(Written& sent, const Buffers& buffers) {
  TP_CHECK(buffers == sent.contents);
  sent.received = true;
}

// Freed memory is for the address sanitizer to watch, and kept memory for us.
void Program::takeBack(std::list<Buffers>::iterator buffers) {
  for (std::string& buffer : *buffers) std::fill(buffer.begin(), buffer.end(), kScribble);
  if (choices_.oneIn(2)) return void(lent_.erase(buffers));
  returned_.splice(returned_.end(), lent_, buffers);
}

void Program::withdrawOne() {
  const auto& candidates = pending_[choices_.oneIn(2) ? Kind::kWrite : Kind::kRecv];
  if (classic_ || candidates.empty()) return;
  Op& op =
      **std::next(candidates.begin(), static_cast<ptrdiff_t>(choices_.below(candidates.size())));
  if (endpoint_.protocol().withdraw(op) && op.kind == Kind::kWrite) {
    static_cast<Written*>(op.result)->fate = Written::Fate::kWithdrawn;
  }
}

void Program::close() {
  closed_ = true;
  endpoint_.protocol().close();
}

void Program::checkMemory() {
  PipeInfo info;
  endpoint_.protocol().report(info);
  const size_t longestFrame = honest_
                                  ? peer_->inlineBytes_ + tuning::kKiB
                                  : tuning::kInlineMessageBytes + endpoint_.limits().metadataBytes;
  TP_CHECK(info.counters.at("unread_bytes") <= endpoint_.limits().unreadBytes + longestFrame);
}

void Program::readEverything() {
  cutShort_ |= classic_ && endpoint_.protocol().peerEnded();
  eager_ = true;
  described_ ? readDescribed() : askForMessage();
}

void Program::checkDelivery() const {
  if (!honest_ || !endpoint_.alive()) return;
  for (const Written& sent : written_) TP_CHECK(sent.fate != Written::Fate::kPending);
  if (closed_ || peer_->closed_ || !peer_->endpoint_.alive()) TP_CHECK(readFailed_);
  if (closed_ || cutShort_) return;
  for (const Written& sent : peer_->written_) {
    TP_CHECK(sent.received || sent.fate != Written::Fate::kSucceeded);
  }
}

void Program::checkBuffersWereLeftAlone() const {
  for (const Buffers& buffers : returned_) {
    for (const std::string& buffer : buffers) {
      TP_CHECK(buffer.find_first_not_of(kScribble) == std::string::npos);
    }
  }
}

}  // namespace tensorpipe::test
