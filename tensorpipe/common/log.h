#pragma once

#include <tensorpipe/common/text.h>

namespace tensorpipe {

bool verboseLogging();
void writeLogLine(const std::string& line);

// One line on standard error if TP_VERBOSE_LOGGING is set. For decisions, never for each message.
template <class... Words>
void logDecision(const Words&... words) {
  if (verboseLogging()) writeLogLine(concat(words...));
}

}  // namespace tensorpipe
