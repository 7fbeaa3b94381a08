#include <tensorpipe/share/lender.h>

#include <poll.h>
#include <sys/eventfd.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::share {

Lender& Lender::instance() {
  return os::perProcess<Lender>();
}

Error Lender::open(std::shared_ptr<Account>& account, os::Fd& ledger, os::Fd& socket) {
  auto made = std::make_shared<Account>([this](LeaseState& lease) { finished(lease); });
  if (Error error = made->open(ledger, socket)) return error;
  const std::lock_guard lock(mutex_);
  if (Error error = startWatching()) return error;
  accounts_.push_back(made);
  wakeThread();
  account = std::move(made);
  return {};
}

void Lender::close(const std::shared_ptr<Account>& account) {
  const std::lock_guard lock(mutex_);
  account->close();
  wakeThread();
}

std::shared_ptr<LeaseState> Lender::lend(const std::shared_ptr<Account>& account,
                                         std::span<Offer> offers) {
  auto lease = std::make_shared<LeaseState>();
  lease->account = account;
  const std::lock_guard lock(mutex_);
  account->collect();
  for (Offer& offer : offers) {
    if (offer.block) offer.token = account->offer(lease, offer.block, offer.data);
  }
  return lease;
}

void Lender::collect() {
  const std::lock_guard lock(mutex_);
  for (const auto& account : accounts_) account->collect();
}

bool Lender::wait(LeaseState& lease, loop::Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (const auto account = lease.account.lock()) account->await(lease);
  return leaseDone_.wait_until(lock, deadline, [&] { return lease.outstanding == 0; });
}

bool Lender::callWhenDone(LeaseState& lease, std::function<void()>& callback) {
  const std::lock_guard lock(mutex_);
  if (const auto account = lease.account.lock()) account->await(lease);
  if (lease.outstanding == 0) return false;
  lease.callbacks.push_back(std::move(callback));
  return true;
}

void Lender::withdraw(LeaseState& lease) {
  const std::lock_guard lock(mutex_);
  const auto account = lease.account.lock();
  if (!account) return;
  for (const uint64_t token : lease.tokens) account->revoke(token);
  if (account->settled()) wakeThread();
}

Error Lender::startWatching() {
  if (bell_) return {};
  os::Fd bell = os::Fd::open([] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  if (!bell) return systemError("eventfd");
  const auto body = [this] { watch(); };
  std::thread thread;
  if (Error error = os::startThread("tp-leases", body, thread)) return error;
  thread.detach();
  bell_ = std::move(bell);
  return {};
}

// After it has been woken it stops listening for a while, which spares busy borrowers the signal.
void Lender::watch() {
  std::unique_lock lock(mutex_);
  bool listening = true;
  while (true) {
    for (const auto& account : accounts_) {
      account->listen(listening);
      account->collect();
    }
    std::erase_if(accounts_, [](const auto& account) { return account->settled(); });
    if (!dueCallbacks_.empty()) {
      auto callbacks = std::exchange(dueCallbacks_, {});
      lock.unlock();
      for (auto& callback : callbacks) std::exchange(callback, nullptr)();
      lock.lock();
    } else if (accounts_.empty()) {
      break;
    } else {
      listening = !sleep(lock, listening);
    }
  }
  bell_.reset();
}

// Returns whether it was woken. Only this thread removes accounts, so they keep their places.
bool Lender::sleep(std::unique_lock<std::mutex>& lock, bool listening) {
  std::vector<pollfd> sources;
  sources.reserve(accounts_.size() + 1);
  for (const auto& account : accounts_) sources.push_back({account->socket().get(), POLLIN, 0});
  sources.push_back({bell_.get(), POLLIN, 0});

  lock.unlock();
  const int timeout = listening ? -1 : static_cast<int>(tuning::kReturnsInterval.count());
  const int ready = poll(sources.data(), sources.size(), timeout);
  lock.lock();

  eventfd_t rings = 0;
  if (sources.back().revents != 0) eventfd_read(bell_.get(), &rings);
  for (size_t i = 0; i + 1 < sources.size(); i++) {
    if (sources[i].revents != 0) accounts_[i]->hear();
  }
  return ready != 0;
}

void Lender::finished(LeaseState& lease) {
  leaseDone_.notify_all();
  if (lease.callbacks.empty()) return;
  for (auto& callback : lease.callbacks) dueCallbacks_.push_back(std::move(callback));
  lease.callbacks.clear();
  wakeThread();
}

void Lender::wakeThread() const {
  if (bell_) eventfd_write(bell_.get(), 1);
}

}  // namespace tensorpipe::share
