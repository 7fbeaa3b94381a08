#include <tensorpipe/channel/rdma/link.h>

#include <algorithm>

namespace tensorpipe::channel::rdma {

void Link::connect(ibv::Rendezvous::Setup setup, std::optional<int> chooserSocket) {
  setup.done = [this](const Error& error, auto pair) { onMet(error, std::move(pair)); };
  if (chooserSocket) {
    rendezvous_.emplace(std::move(setup), *chooserSocket);
  } else {
    rendezvous_.emplace(std::move(setup));
  }
}

void Link::onMessage(std::string_view message) {
  if (rendezvous_) rendezvous_->onMessage(message);
}

void Link::onMet(const Error& error, std::unique_ptr<ibv::QueuePair> pair) {
  const auto self = shared_from_this();
  rendezvous_.reset();
  if (error) return fail(error);
  pair_ = std::move(pair);
  pair_->onActivity = [this] { advance(); };
  // One of them may break the link.
  for (auto& [chunk, done] : std::exchange(waiting_, {})) done(error_);
}

void Link::whenConnected(const Chunk& chunk, Done done) {
  if (pair_ || error_) return done(error_);
  waiting_.emplace_back(&chunk, std::move(done));
}

void Link::run(Job job) {
  if (error_) return job.done(error_);
  jobs_.push_back({std::move(job)});
  advance();
}

// Jobs take long enough that sleeping on the bell costs little, so this is never polled.
void Link::advance() {
  pair_->arm();
  pair_->poll();
  while (!pair_->error() && !jobs_.empty() && jobs_.front().posted == jobs_.front().requests &&
         jobs_.front().end <= pair_->completed()) {
    jobs_.front().done({});
    jobs_.pop_front();
  }
  postMore();
  if (const Error error = pair_->error()) fail(error);
}

void Link::postMore() {
  for (Running& job : jobs_) {
    const size_t count = std::min(job.requests - job.posted, pair_->room());
    if (count == 0) continue;
    job.post(*pair_, job.posted, count);
    job.posted += count;
    job.end = pair_->posted();
  }
}

void Link::abandon(const Chunk& chunk) {
  const auto waiter = std::find_if(waiting_.begin(), waiting_.end(),
                                   [&](const auto& entry) { return entry.first == &chunk; });
  if (waiter != waiting_.end()) {
    const Done done = std::move(waiter->second);
    waiting_.erase(waiter);
    done(makeError<CancelledError>());
  } else if (std::any_of(jobs_.begin(), jobs_.end(),
                         [&](const Job& job) { return job.chunk == &chunk; })) {
    fail(describe<RouteError>("a transfer on its RDMA link was given up"));
  }
}

void Link::fail(const Error& error) {
  if (error_) return;
  const auto self = shared_from_this();
  error_ = error;
  const bool wasConnected = connected();
  rendezvous_.reset();
  pair_.reset();
  broken_(error_, wasConnected);
  for (auto& [chunk, done] : std::exchange(waiting_, {})) done(error_);
  for (Running& job : std::exchange(jobs_, {})) job.done(error_);
}

}  // namespace tensorpipe::channel::rdma
