#include <tensorpipe/trace/chrome_file.h>

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <charconv>

#include <nlohmann/json.hpp>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/common/log.h>

namespace tensorpipe::trace {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view kClosing = "\n]\n";
// Past these, a span starts when the one before it ends, and a pipe gets new rows.
constexpr size_t kMostRowsEach = 16;
constexpr size_t kMostRowSets = 8192;
// A shorter wait gets no span of its own.
constexpr auto kShortestWait = 2us;

std::string jsonString(const std::string& text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append(std::string& text, std::string_view word) {
  text += word;
}

void append(std::string& text, uint64_t number) {
  std::array<char, 20> digits{};
  text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

// As microseconds.
void append(std::string& text, std::chrono::nanoseconds time) {
  const auto count = static_cast<uint64_t>(std::max(time, 0ns).count());
  append(text, count / 1000);
  const size_t point = text.size();
  append(text, 1000 + count % 1000);
  text[point] = '.';
}

template <class... Words>
void appendAll(std::string& text, const Words&... words) {
  (append(text, words), ...);
}

// Files of different hosts line up by the wall clock. It counts from a recent round date, because
// readers that hold times in doubles would lose the nanoseconds.
std::chrono::nanoseconds shiftToWallClock() {
  constexpr std::chrono::days kEra{64};
  // Being interrupted between the two readings only makes the difference larger.
  auto shift = std::chrono::nanoseconds::max();
  for (int attempt = 0; attempt < 16; attempt++) {
    const auto steady = std::chrono::steady_clock::now().time_since_epoch();
    shift = std::min(shift, std::chrono::system_clock::now().time_since_epoch() - steady);
  }
  return shift - std::chrono::system_clock::now().time_since_epoch() / kEra * kEra;
}

bool isSend(const Activity& activity) {
  return activity.direction == Direction::kSend;
}

// The same number for a send and for its receive. Readers that hold it in a double keep 53 bits.
uint64_t messageId(const Activity& activity) {
  const bool fromDialler = isSend(activity) == activity.dialled;
  return (activity.pipe + 2 * activity.sequence + (fromDialler ? 1 : 0)) % (uint64_t{1} << 53);
}

}  // namespace

Error ChromeFile::open(const std::string& path) {
  path_ = printable(path);
  constexpr int kFlags = O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK;
  if (path.find('\0') != std::string::npos) return describe<LogicError>("bad path ", path_);
  file_ = os::Fd::open([&] { return ::open(path.c_str(), kFlags, 0666); });
  if (!file_) return systemError("open the trace ", path_);
  processId_ = std::to_string(getpid());
  shift_ = shiftToWallClock();
  addName("process_name", 0, program_invocation_short_name);
  text_[0] = '[';
  return writeOut();
}

void ChromeFile::add(const Activity& activity) {
  // What was withdrawn moved nothing, and a caller that polls makes one such record a try.
  if (error_ || activity.error.isOfType<CancelledError>()) return;
  text_.clear();
  Row& row = rowFor(activity);
  const Activity::Time start = std::max(activity.started, row.busyUntil);
  // An arrow binds to a time inside its span, so none is empty.
  const Activity::Time end = std::max(activity.done, start + 2ns);
  row.busyUntil = end;
  addSpan(activity, row.id, start, end);

  if (!activity.error) {
    beginEvent(isSend(activity) ? "s" : "f", "message", row.id,
               isSend(activity) ? start : end - 1ns);
    appendAll(text_, R"(,"bp":"e","id":)", messageId(activity), "}");
  }
  if (start - activity.queued >= kShortestWait) {
    const char* name = isSend(activity) ? "send queued" : "receive queued";
    // Waits overlap freely, and the viewer lays them out. The id is unique within the file.
    for (const auto& [phase, time] : {std::pair{"b", activity.queued}, std::pair{"e", start}}) {
      beginEvent(phase, name, row.id, time);
      appendAll(text_, R"(,"id2":{"local":")", end_, R"("}})");
    }
  }

  error_ = end_ + text_.size() + kClosing.size() > largest_
               ? describe<LogicError>("the trace ", path_, " is full at ", largest_, " bytes")
               : writeOut();
  if (error_) writeLogLine("tracing has stopped: " + error_.what());
}

ChromeFile::Row& ChromeFile::rowFor(const Activity& activity) {
  const uint64_t key = activity.pipe << 2 | (activity.dialled ? 2 : 0) | (isSend(activity) ? 1 : 0);
  if (rows_.size() >= kMostRowSets && !rows_.contains(key)) rows_.clear();
  Rows& rows = rows_[key];
  for (Row& row : rows) {
    if (row.busyUntil <= activity.started) return row;
  }
  if (rows.size() == kMostRowsEach) return *std::ranges::min_element(rows, {}, &Row::busyUntil);
  // Viewers take a row for a thread. These numbers are above any real thread's.
  constexpr unsigned kFirstRow = 1U << 22;
  rows.push_back({kFirstRow + rowsMade_++, {}});
  std::string name = isSend(activity) ? "to " : "from ";
  name += activity.remoteName.empty() ? "the listener" : printable(activity.remoteName);
  addName("thread_name", rows.back().id, name);
  return rows.back();
}

void ChromeFile::beginEvent(const char* phase, const char* name, unsigned row,
                            Activity::Time time) {
  appendAll(text_, ",\n", R"({"ph":")", phase, R"(","cat":"tensorpipe","name":")", name,
            R"(","pid":)", processId_, R"(,"tid":)", row, R"(,"ts":)",
            time.time_since_epoch() + shift_);
}

void ChromeFile::addSpan(const Activity& activity, unsigned row, Activity::Time start,
                         Activity::Time end) {
  beginEvent("X", isSend(activity) ? "send" : "receive", row, start);
  appendAll(text_, R"(,"dur":)", end - start, R"(,"args":{"message":)", activity.sequence,
            R"(,"tensors":)", activity.tensors, R"(,"bytes":)", activity.bytes, R"(,"route":)",
            jsonString(activity.route), R"(,"queued_us":)", start - activity.queued);
  if (activity.error) appendAll(text_, R"(,"error":)", jsonString(activity.error.what()));
  text_ += "}}";
}

void ChromeFile::addName(const char* kind, unsigned row, const std::string& name) {
  appendAll(text_, ",\n", R"({"ph":"M","name":")", kind, R"(","pid":)", processId_, R"(,"tid":)",
            row, R"(,"args":{"name":)", jsonString(name), "}}");
}

Error ChromeFile::writeOut() {
  const auto writeAtEnd = [&](std::string_view text) {
    errno = ENOSPC;  // What a short write means.
    return pwrite(file_.get(), text.data(), text.size(), static_cast<off_t>(end_)) ==
           static_cast<ssize_t>(text.size());
  };
  text_ += kClosing;
  if (writeAtEnd(text_)) {
    end_ += text_.size() - kClosing.size();
    return {};
  }
  Error error = systemError("write the trace ", path_);
  // What was recorded before stays readable.
  if (end_ > 0 && ftruncate(file_.get(), static_cast<off_t>(end_)) == 0) writeAtEnd(kClosing);
  return error;
}

}  // namespace tensorpipe::trace
