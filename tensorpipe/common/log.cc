#include <tensorpipe/common/log.h>

#include <unistd.h>

#include <cstdio>
#include <cstdlib>

namespace tensorpipe {

bool verboseLogging() {
  static const bool kEnabled = [] {
    const char* variable = std::getenv("TP_VERBOSE_LOGGING");
    const std::string value = lowerCase(trimmed(variable ? variable : ""));
    return !value.empty() && value != "0" && value != "false" && value != "off" && value != "no";
  }();
  return kEnabled;
}

void writeLogLine(const std::string& line) {
  std::fprintf(stderr, "[tensorpipe %d] %s\n", getpid(), line.c_str());
}

}  // namespace tensorpipe
