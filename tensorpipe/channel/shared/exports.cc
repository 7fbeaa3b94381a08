#include <tensorpipe/channel/shared/exports.h>

#include <tensorpipe/loop/engine.h>
#include <tensorpipe/share/lender.h>

namespace tensorpipe::channel::shared {
namespace {

DeviceName deviceOf(const share::Segment& segment) {
  return {segment.device().type, segment.deviceIdentity()};
}

}  // namespace

Exports::~Exports() {
  if (account_) share::Lender::instance().close(account_);
  for (const auto& [device, question] : questions_) onAnswer({device, false});
}

Error Exports::announce(share::Segment& segment) {
  if (announced_.contains(segment.id())) return {};
  SegmentNote note{segment.id(), segment.region().size(), 0, deviceOf(segment)};
  if (Error error = host_.connection().sendFd(segment.handle().get(), note.handle)) return error;
  host_.note(wire::encode(Note(note)));
  announced_.insert(segment.id());
  if (!observer_) startObserving();
  segment.observe(observer_);
  return {};
}

void Exports::startObserving() {
  using Observer = share::Segment::Observer;
  forget_ = std::make_shared<Observer>([this](uint64_t id) {
    announced_.erase(id);
    host_.note(wire::encode(Note(ForgetNote{id})));
  });
  observer_ = std::make_shared<Observer>(
      [weakEngine = host_.engine().weak_from_this(), weak = std::weak_ptr(forget_)](uint64_t id) {
        const auto engine = weakEngine.lock();
        if (!engine) return;
        engine->post([weak, id] {
          if (const auto forget = weak.lock()) (*forget)(id);
        });
      });
}

Error Exports::openAccount(std::shared_ptr<share::Account>& account) {
  if (!account_) {
    share::Lender& lender = share::Lender::instance();
    std::shared_ptr<share::Account> opened;
    os::Fd ledger;
    os::Fd socket;
    if (Error error = lender.open(opened, ledger, socket)) return error;
    LedgerNote note;
    Error error = host_.connection().sendFd(ledger.get(), note.ledger);
    if (!error) error = host_.connection().sendFd(socket.get(), note.socket);
    if (error) {
      lender.close(opened);
      return error;
    }
    host_.note(wire::encode(Note(note)));
    account_ = std::move(opened);
  }
  account = account_;
  return {};
}

std::shared_future<bool> Exports::ask(const share::Segment& segment) {
  const auto [entry, first] = questions_.try_emplace(deviceOf(segment));
  if (first) host_.note(wire::encode(Note(QuestionNote{entry->first})));
  return entry->second.answer;
}

void Exports::onAnswer(const AnswerNote& answer) {
  const auto entry = questions_.find(answer.device);
  if (entry == questions_.end() || std::exchange(entry->second.answered, true)) return;
  entry->second.promise.set_value(answer.usable);
}

}  // namespace tensorpipe::channel::shared
