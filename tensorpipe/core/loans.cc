#include <tensorpipe/core/loans.h>

#include <tensorpipe/channel/shared/factory.h>
#include <tensorpipe/core/lending.h>

namespace tensorpipe::core {

TP_OUT_OF_LINE void Loans::begin(Op& op, const wire::Layout& layout) {
  channel::Channel* channel = lendingChannel();
  if (channel == nullptr) {
    op.error = describe<ProtocolError>("the peer lent a tensor over a pipe that cannot lend");
    return;
  }
  std::list<Job> jobs;
  auto token = layout.tokens.begin();
  for (size_t index = 0; index < layout.buffers.size(); index++) {
    const wire::Source& source = layout.buffers[index];
    if (!source.lent) continue;
    const Item& item = op.items[index];
    auto job = std::ranges::find_if(jobs, [&](const Job& each) {
      return each.source == source.device && each.target.place == item.place &&
             each.claim.views.empty() != item.isView;
    });
    if (job == jobs.end()) job = jobs.insert(job, {op, source.device, op.chunkIn(item.place)});
    job->target.pieces.push_back({item.data, source.length});
    job->target.length += source.length;
    job->claim.tokens.push_back(*token++);
    if (item.isView) job->claim.views.push_back(reinterpret_cast<share::View*>(item.data));
  }

  op.jobs += jobs.size();
  while (!jobs.empty()) {
    running_.splice(running_.end(), jobs, jobs.begin());
    Job& job = running_.back();
    channel->collect(job.target, job.claim,
                     [this, &job](const Error& error) { finish(job, error); });
  }
}

void Loans::finish(Job& job, const Error& error) {
  Op& op = job.op;
  if (!op.error) op.error = error;
  if (!error && op.kind == Op::Kind::kBorrow) {
    auto& message = *static_cast<share::BorrowedMessage*>(op.result);
    for (const share::View* view : job.claim.views) {
      message.tensors[view - message.views.data()].buffer = view->buffer();
    }
  }
  op.jobs--;
  job.done = true;
  link_.surroundings.requestFlush();
}

void Loans::abandonAll() {
  for (Job& job : running_) {
    if (job.done) continue;
    job.target.abandoned = true;
    lendingChannel()->abandon(job.target);
  }
}

channel::Channel* Loans::lendingChannel() const {
  for (const auto& route : link_.routes) {
    if (route->kind == channel::shared::kKind) return route->channel.get();
  }
  return nullptr;
}

}  // namespace tensorpipe::core
