#include <tensorpipe/gpu/copier.h>

#include <algorithm>

#include <tensorpipe/gpu/tuning.h>
#include <tensorpipe/gpu/waiter.h>
#include <tensorpipe/loop/engine.h>

namespace tensorpipe::gpu {
namespace {

size_t bytesOf(const std::vector<Copy>& copies) {
  size_t bytes = 0;
  for (const Copy& copy : copies) bytes += copy.length;
  return bytes;
}

}  // namespace

TP_HOT std::vector<Copy> pairUp(Pieces targets, Pieces sources) {
  std::vector<Copy> copies;
  copies.reserve(std::max(targets.size(), sources.size()));
  Cursor from(sources);
  for (const iovec& target : targets) {
    char* to = static_cast<char*>(target.iov_base);
    for (size_t left = target.iov_len; left > 0 && !from.atEnd();) {
      left -= from.walk(std::min(left, tuning::kLongestCopy), [&](char* source, size_t length) {
        copies.push_back({to, source, length});
        to += length;
      });
    }
  }
  return copies;
}

void Copier::copy(const Place& place, std::vector<Copy> copies, Done done) {
  add(place, {std::move(copies), std::move(done), /*mayBatch=*/true, /*mayJoin=*/true});
}

void Copier::copyAcross(const Place& place, std::vector<Copy> copies, Done done) {
  add(place, {std::move(copies), std::move(done), /*mayBatch=*/false});
}

void Copier::gather(const Chunk& source, char* run, Done done) {
  const iovec whole = pieceOf(run, source.length);
  add(source.place, {pairUp({&whole, 1}, source.pieces), std::move(done), /*mayBatch=*/true});
}

void Copier::scatter(const Chunk& target, const char* run, Done done) {
  const iovec whole = pieceOf(run, target.length);
  add(target.place, {pairUp(target.pieces, {&whole, 1}), std::move(done), /*mayBatch=*/true});
}

void Copier::wake(const Place& place) {
  if (lineOf(place).running == 0) runtimeOf(place).wake(place.device);
}

Copier::Line& Copier::lineOf(const Place& place) {
  const auto found = std::ranges::find(lines_, place, &Line::place);
  return found != lines_.end() ? *found : lines_.emplace_back(Line{place});
}

void Copier::add(const Place& place, Job job) {
  Line& line = lineOf(place);
  auto shared = std::make_shared<Job>(std::move(job));
  if (line.running == tuning::kQueuesPerDevice) return line.waiting.push(std::move(shared));
  start(line, shared);
}

// Short jobs that have queued up go together, in one launch.
std::shared_ptr<Copier::Job> Copier::takeWaiting(Line& line) {
  std::shared_ptr<Job> first = line.waiting.pop();
  std::vector<Done> others;
  for (size_t bytes = bytesOf(first->copies); first->mayJoin && !line.waiting.empty();) {
    Job& next = *line.waiting.front();
    bytes += bytesOf(next.copies);
    if (!next.mayJoin || bytes > tuning::kLargestJointCopy) break;
    first->copies.insert(first->copies.end(), next.copies.begin(), next.copies.end());
    others.push_back(std::move(next.done));
    line.waiting.pop();
  }
  if (others.empty()) return first;
  others.insert(others.begin(), std::move(first->done));
  first->done = [all = std::move(others)](const Error& error) mutable {
    for (Done& done : all) std::exchange(done, nullptr)(error);
  };
  return first;
}

void Copier::start(Line& line, const std::shared_ptr<Job>& job) {
  line.running++;
  const Error error = runtimeOf(line.place).borrowQueue(line.place.device, job->queue);
  error ? finish(line, *job, error) : advance(line, job);
}

void Copier::advance(Line& line, const std::shared_ptr<Job>& job) {
  std::span<const Copy> next = std::span(job->copies).subspan(job->started);
  const bool batch = job->mayBatch && next.size() > tuning::kMostSingleCopies &&
                     runtimeOf(line.place).readyForBatches(line.place.device);
  next = next.first(
      std::min(next.size(), batch ? tuning::kCopiesPerLaunch : tuning::kSingleCopiesPerTurn));
  job->started += next.size();
  const Error refused = batch           ? job->queue->copyBatch(next)
                        : job->mayBatch ? job->queue->copyEach(next)
                                        : job->queue->copyAcross(next);
  // Even after a refusal, the copies before it are running.
  engine_.service<Waiter>().until(
      [queue = job->queue.get()](bool& idle) { return queue->query(idle); },
      [this, &line, job, refused](const Error& error) {
        if (!refused && !error && job->started < job->copies.size()) return advance(line, job);
        finish(line, *job, refused ? refused : error);
      });
}

void Copier::finish(Line& line, Job& job, const Error& error) {
  job.queue.reset();
  line.running--;
  if (!line.waiting.empty()) start(line, takeWaiting(line));
  std::exchange(job.done, nullptr)(error);
}

}  // namespace tensorpipe::gpu
