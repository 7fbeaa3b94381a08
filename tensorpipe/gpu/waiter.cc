#include <tensorpipe/gpu/waiter.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::gpu {
namespace {

Error queryFence(const Chunk& chunk, bool& passed) {
  if (chunk.abandoned) return makeError<CancelledError>();
  passed = true;
  return chunk.fence ? static_cast<EventFence&>(*chunk.fence).query(passed) : Error();
}

}  // namespace

Error EventFence::query(bool& passed) {
  const std::lock_guard lock(mutex_);
  passed = true;
  while (!events_.empty()) {
    if (Error error = events_.back()->query(passed)) return error;
    if (!passed) break;
    events_.pop_back();
  }
  return {};
}

bool Waiter::isReady(const Chunk& chunk) {
  bool passed = false;
  return !queryFence(chunk, passed) && passed;
}

void Waiter::afterFence(const Chunk& chunk, Done done) {
  bool passed = false;
  if (const Error error = queryFence(chunk, passed); error || passed) return done(error);
  until([&chunk](bool& finished) { return queryFence(chunk, finished); }, std::move(done));
}

void Waiter::until(Query query, Done done) {
  waits_.push_back({std::move(query), std::move(done)});
  activate();
}

bool Waiter::poll() {
  std::vector<std::pair<Done, Error>> over;
  std::erase_if(waits_, [&](Wait& wait) {
    bool finished = false;
    Error error = wait.query(finished);
    if (!error && !finished) return false;
    over.emplace_back(std::move(wait.done), std::move(error));
    return true;
  });
  for (auto& [done, error] : over) std::exchange(done, nullptr)(error);
  return !over.empty();
}

}  // namespace tensorpipe::gpu
