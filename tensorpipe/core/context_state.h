#pragma once

#include <mutex>
#include <unordered_map>

#include <tensorpipe/core/bulk_turns.h>
#include <tensorpipe/core/context.h>
#include <tensorpipe/core/doorkeeper.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::core {

class ListenerState;
class PipeState;

// What is behind a Context. Its pipes and listeners keep it alive, and it keeps them alive until
// they have ended, so the engine stops only after the last of them.
class ContextState final : public std::enable_shared_from_this<ContextState> {
 public:
  // Throws std::invalid_argument for impossible limits.
  explicit ContextState(ContextOptions options);

  // Any thread.

  // From now on a listener that is given no key makes one.
  void makeKeys() { makesKeys_ = true; }

  template <class BackendContext>
  void add(int64_t priority, std::string name, std::shared_ptr<BackendContext> context) {
    const std::lock_guard lock(mutex_);
    auto changed = std::make_shared<Backends>(*backends_);
    changed->add(priority, std::move(name), std::move(context));
    backends_ = std::move(changed);
  }

  std::shared_ptr<const Backends> backends() const;
  std::shared_ptr<ListenerState> listen(const std::vector<std::string>& urls, bool withoutKey);
  std::shared_ptr<PipeState> connect(const std::string& url, const PipeOptions& options);
  void close();
  void join();

  loop::Engine& engine() const { return *engine_; }
  const Limits& limits() const { return limits_; }

  // The engine's holder.

  // Keeps `member` until it is released. False if the context has been closed.
  bool enroll(std::shared_ptr<Op::Target> member);
  // Takes effect after the callbacks that are due.
  void release(const Op::Target& member);
  Doorkeeper& doorkeeper() { return doorkeeper_; }
  BulkTurns& bulkTurns() { return bulkTurns_; }
  // Starts to accept on the channels' own sockets.
  void openChannelDoors(const Backends& backends);

 private:
  Error start();
  std::string keyOfListener(std::string& keyInUrl, bool withoutKey) const;
  std::shared_ptr<transport::Listener> bind(const Transport& transport, const std::string& address);
  void closeOnEngine();

  const std::shared_ptr<loop::Engine> engine_ = std::make_shared<loop::Engine>();
  const std::string name_;
  const std::string key_;
  const Limits limits_;
  bool makesKeys_ = false;

  mutable std::mutex mutex_;
  std::shared_ptr<const Backends> backends_ = std::make_shared<Backends>();
  bool closed_ = false;

  Doorkeeper doorkeeper_{*engine_, limits_};
  BulkTurns bulkTurns_;
  std::unordered_map<const Op::Target*, std::shared_ptr<Op::Target>> members_;
  bool closing_ = false;
};

// What calls on an object get in a forked child.
Error inheritedError();

}  // namespace tensorpipe::core
