#pragma once

#include <memory>
#include <string>

#include <tensorpipe/trace/activity.h>

namespace tensorpipe::trace {

class ChromeFile;

// Writes this process's activity to a file, as Chrome trace JSON. The file is complete after every
// record, so it survives any kind of exit. Several recordings may run at once.
class TP_API Recording {
 public:
  // Replaces the file, and ends what this was recording. "%p" in the path is the process's id.
  Error start(const std::string& path);

  // As destroying it does. Reports it if records were left out: the disk was full, or the file.
  Error stop();

  // Of the last start, with "%p" filled in.
  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::shared_ptr<ChromeFile> file_;
  Subscription subscription_;
};

}  // namespace tensorpipe::trace
