#pragma once

#include <list>

#include <tensorpipe/core/message.h>
#include <tests/sim/endpoint.h>

namespace tensorpipe::test {

// What uses one end of the pipe. It makes random calls, and checks each result against the
// contract.
class Program {
 public:
  Program(Choices& choices, Endpoint& endpoint, unsigned sizeBits)
      : choices_(choices),
        endpoint_(endpoint),
        sizeBits_(sizeBits),
        classic_(choices.oneIn(2)),
        inlineBytes_(std::min(choices.size(sizeBits + 2), tuning::kInlineMessageBytes)) {}

  void meet(Program& peer) { peer_ = &peer; }
  // From now on the link lies, so only what is local can be checked.
  void distrust() { honest_ = false; }

  void write();
  void askForMessage();
  void readDescribed();
  void withdrawOne();
  void close();
  void checkMemory();

  // From now on it keeps a read armed, until one fails.
  void readEverything();
  // These two are for when nothing can happen any more.
  void checkDelivery() const;
  void checkBuffersWereLeftAlone() const;

 private:
  using Buffers = std::vector<std::string>;
  using Kind = core::Op::Kind;

  struct Written {
    enum class Fate { kPending, kWithdrawn, kSucceeded, kFailed };

    std::string metadata;
    size_t payloads = 0;
    Buffers contents;
    Fate fate = Fate::kPending;
    bool received = false;
  };

  void submit(core::Op& op, const Endpoint::Callback& callback);
  void checkError(const Error& error);
  void describe();
  void recv();
  void onReadEnded(const Error& error);
  Written& nextOfPeer(const std::string& metadata);
  void checkReceived(Written& sent, const Buffers& buffers);
  void takeBack(std::list<Buffers>::iterator buffers);

  Choices& choices_;
  Endpoint& endpoint_;
  const unsigned sizeBits_;
  const bool classic_;
  const size_t inlineBytes_;
  Program* peer_ = nullptr;
  bool honest_ = true;

  std::deque<Written> written_;
  size_t nextOfPeer_ = 0;
  std::optional<Descriptor> described_;
  // Lent to operations, and handed back but kept to see that they stay untouched.
  std::list<Buffers> lent_;
  std::list<Buffers> returned_;
  // The pending operations of each kind, in the order of their calls.
  std::map<Kind, std::list<core::Op*>> pending_;

  bool eager_ = false;
  bool closed_ = false;
  bool readFailed_ = false;
  Error firstError_;
  // A write's callback failed while no read was being served, which ends the reads too.
  bool cutShort_ = false;
};

}  // namespace tensorpipe::test
