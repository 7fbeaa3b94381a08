#pragma once

#include <memory>
#include <unordered_set>

#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/transport/ibv/nic.h>

namespace tensorpipe::transport::ibv {

// The completion channel on which one engine sleeps for one device. Its queue pairs share it, so
// they cost no descriptor each.
class Bell : public std::enable_shared_from_this<Bell> {
 public:
  // The context pointer of a completion queue. It may be destroyed from inside either call.
  class Hearer {
   public:
    virtual void onRing() = 0;
    // It will never ring again.
    virtual void onBellBroken(const Error& error) = 0;

   protected:
    ~Hearer() = default;
  };

  static Error of(loop::Engine& engine, const std::shared_ptr<Nic>& nic,
                  std::shared_ptr<Bell>& bell);

  ibv_comp_channel* channel() const { return channel_.get(); }

  void add(Hearer& hearer) { hearers_.insert(&hearer); }
  void remove(Hearer& hearer) { hearers_.erase(&hearer); }

 private:
  Error open(loop::Engine& engine, const std::shared_ptr<Nic>& nic);
  void onReadable();

  std::shared_ptr<Nic> nic_;
  Owned<ibv_comp_channel> channel_;
  loop::Watcher watcher_;
  std::unordered_set<Hearer*> hearers_;
  bool broken_ = false;
};

}  // namespace tensorpipe::transport::ibv
