#pragma once

#include <future>
#include <map>
#include <memory>
#include <unordered_set>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/shared/notes.h>
#include <tensorpipe/share/account.h>

namespace tensorpipe::channel::shared {

// What one pipe's peer has been given of this process's shareable memory.
class Exports {
 public:
  explicit Exports(Host& host) : host_(host) {}
  Exports(const Exports&) = delete;
  Exports& operator=(const Exports&) = delete;
  ~Exports();

  // Hands the segment to the peer, the first time.
  Error announce(share::Segment& segment);

  // The pipe's account with the Lender, which is opened the first time.
  Error openAccount(std::shared_ptr<share::Account>& account);

  // Whether the peer can use the segment's GPU. It is false if the pipe ends first.
  std::shared_future<bool> ask(const share::Segment& segment);
  void onAnswer(const AnswerNote& answer);

  size_t segments() const { return announced_.size(); }

 private:
  struct Question {
    std::promise<bool> promise;
    std::shared_future<bool> answer = promise.get_future();
    bool answered = false;
  };

  void startObserving();

  Host& host_;
  std::unordered_set<uint64_t> announced_;
  // On the engine: tells the peer of a segment that is gone.
  std::shared_ptr<const share::Segment::Observer> forget_;
  // On any thread: has the engine call the above, if that still exists.
  std::shared_ptr<const share::Segment::Observer> observer_;
  std::shared_ptr<share::Account> account_;
  std::map<DeviceName, Question> questions_;
};

}  // namespace tensorpipe::channel::shared
