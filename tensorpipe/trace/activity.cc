#include <tensorpipe/trace/activity.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <vector>

#include <tensorpipe/common/log.h>
#include <tensorpipe/os/per_process.h>
#include <tensorpipe/trace/hooks.h>
#include <tensorpipe/trace/profilers.h>
#include <tensorpipe/trace/recording.h>

namespace tensorpipe::trace {

std::atomic<unsigned> audience{0};

namespace {

struct Subscriber {
  Subscription::Callback callback;
  Activity::Time since = std::chrono::steady_clock::now();
  bool cancelled = false;
};

using Subscribers = std::vector<std::shared_ptr<Subscriber>>;

struct Hub {
  // Recursive, and the list is replaced whole, so that a callback may subscribe and cancel.
  std::recursive_mutex mutex;
  std::shared_ptr<const Subscribers> subscribers = std::make_shared<Subscribers>();
  std::once_flag initialised;
  Profilers profilers;
  Recording fromEnvironment;

  template <class Edit>
  void change(Edit edit) {
    const std::lock_guard lock(mutex);
    auto changed = std::make_shared<Subscribers>(*subscribers);
    edit(*changed);
    audience = static_cast<unsigned>(changed->size()) + (profilers.any() ? 1 : 0);
    subscribers = std::move(changed);
  }
};

Hub& hub() {
  return os::perProcess<Hub>();
}

// Processes inherit TP_TRACE from each other, so the name must tell them apart.
std::string withProcessId(std::string path) {
  if (path.find("%p") != std::string::npos) return path;
  const size_t name = path.rfind('/') + 1;
  const size_t dot = path.rfind('.');
  return path.insert(dot != std::string::npos && dot > name ? dot : path.size(), ".%p");
}

}  // namespace

struct Subscription::Entry {
  Hub* hub;
  std::shared_ptr<Subscriber> subscriber;
};

Subscription::Subscription(Callback callback) {
  if (!callback) return;
  entry_.reset(new Entry{&hub(), std::make_shared<Subscriber>(Subscriber{std::move(callback)})});
  hub().change([&](Subscribers& all) { all.push_back(entry_->subscriber); });
}

void Subscription::End::operator()(Entry* entry) const {
  const bool inherited = entry->hub != &hub();
  if (!inherited) {
    hub().change([&](Subscribers& all) {
      entry->subscriber->cancelled = true;
      std::erase(all, entry->subscriber);
    });
  }
  delete entry;
}

Range begin(Direction direction) {
  return hub().profilers.open(direction);
}

void report(const Activity& activity, Range range) {
  Hub& all = hub();
  all.profilers.close(range);
  const std::lock_guard lock(all.mutex);
  const std::shared_ptr<const Subscribers> subscribers = all.subscribers;
  for (const auto& subscriber : *subscribers) {
    if (!subscriber->cancelled && activity.queued >= subscriber->since) {
      subscriber->callback(activity);
    }
  }
}

void initFromEnvironment() {
  Hub& all = hub();
  std::call_once(all.initialised, [&] {
    all.change([&](Subscribers&) { all.profilers.find(); });
    const char* setting = secure_getenv("TP_TRACE");
    const std::string path(trimmed(setting != nullptr ? setting : ""));
    if (path.empty()) return;
    if (const Error error = all.fromEnvironment.start(withProcessId(path))) {
      writeLogLine("TP_TRACE is ignored: " + error.what());
    }
  });
}

}  // namespace tensorpipe::trace
