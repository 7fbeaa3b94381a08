#include <tensorpipe/trace/recording.h>

#include <unistd.h>

#include <tensorpipe/trace/chrome_file.h>

namespace tensorpipe::trace {

Error Recording::start(const std::string& path) {
  subscription_.cancel();
  file_.reset();
  path_ = path;
  for (size_t at = 0; (at = path_.find("%p", at)) != std::string::npos;) {
    path_.replace(at, 2, std::to_string(getpid()));
  }
  auto file = std::make_shared<ChromeFile>();
  if (Error error = file->open(path_)) return error;
  file_ = file;
  subscription_ = Subscription([file](const Activity& activity) { file->add(activity); });
  return {};
}

Error Recording::stop() {
  subscription_.cancel();
  return file_ ? std::exchange(file_, nullptr)->error() : Error();
}

}  // namespace tensorpipe::trace
