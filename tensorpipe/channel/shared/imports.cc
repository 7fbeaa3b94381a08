#include <tensorpipe/channel/shared/imports.h>

#include <tensorpipe/loop/engine.h>
#include <tensorpipe/loop/errands.h>

namespace tensorpipe::channel::shared {
namespace {

// Each segment takes a mapping, of which Linux allows a process 65,530.
constexpr size_t kMostSegments = 8192;
constexpr size_t kMostQuestions = 1024;

}  // namespace

Import::Import(const SegmentNote& note, transport::Connection& connection)
    : identity_(note.device.identity), size_(note.size), device_(note.device.type, 0) {
  error_ = connection.takeFd(note.handle, handle_);
  if (onHost()) map();
}

void Import::map() {
  std::call_once(once_, [&] {
    if (!error_) error_ = share::findMedium(device_.type, medium_);
    if (!error_) error_ = medium_->find(identity_, device_.index);
    if (!error_) error_ = medium_->open(device_.index, handle_, size_, region_);
    handle_.reset();
    mapped_ = true;
  });
}

Error Import::locate(uint64_t offset, size_t length, char*& data) const {
  if (error_) return describe<RouteError>("the peer's memory cannot be mapped: ", error_.what());
  if (offset > size_ || length > size_ - offset) {
    return describe<ProtocolError>("a tensor lies outside the peer's shared memory");
  }
  data = region_->data() + offset;
  return {};
}

Imports::~Imports() {
  while (!byId_.empty()) forget(byId_.begin()->first);
}

Error Imports::add(const SegmentNote& note) {
  if (byId_.size() == kMostSegments || byId_.contains(note.id)) {
    return describe<ProtocolError>("the peer shares a segment twice, or more than ", kMostSegments);
  }
  byId_.emplace(note.id, std::make_shared<Import>(note, host_.connection()));
  return {};
}

void Imports::forget(uint64_t id) {
  auto removed = byId_.extract(id);
  if (!removed || removed.mapped()->onHost()) return;
  // Unmapping waits for the GPU. If no thread can be had for that, it happens here.
  host_.engine().service<loop::Errands>().run(
      [import = std::move(removed.mapped())]() mutable { import.reset(); }, [] {});
}

Error Imports::find(uint64_t id, std::shared_ptr<Import>& import) const {
  const auto found = byId_.find(id);
  if (found == byId_.end()) return describe<RouteError>("the peer's memory is not shared any more");
  import = found->second;
  return {};
}

Error Imports::answer(const QuestionNote& question) {
  if (!questions_) questions_ = std::make_shared<size_t>(0);
  if (++*questions_ > kMostQuestions) {
    return describe<ProtocolError>("the peer asks about more than ", kMostQuestions, " devices");
  }
  auto answer = std::make_shared<AnswerNote>(AnswerNote{question.device});
  // It may start the driver.
  const auto look = [answer] {
    share::Medium* medium = nullptr;
    int index = 0;
    answer->usable = !share::findMedium(answer->device.type, medium) &&
                     !medium->find(answer->device.identity, index);
  };
  const auto reply = [this, answer, alive = std::weak_ptr(questions_)] {
    if (!alive.expired()) host_.note(wire::encode(Note(*answer)));
  };
  if (host_.engine().service<loop::Errands>().run(look, reply)) reply();
  return {};
}

}  // namespace tensorpipe::channel::shared
