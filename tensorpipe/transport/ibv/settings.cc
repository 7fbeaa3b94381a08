#include <tensorpipe/transport/ibv/settings.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/transport/ibv/tuning.h>

namespace tensorpipe::transport::ibv {
namespace {

std::string_view environment(const char* variable) {
  const char* value = std::getenv(variable);
  return trimmed(value ? value : "");
}

Error parseNumber(std::string_view what, std::string_view text, int least, int most,
                  std::optional<int>& number) {
  const bool hex = lowerCase(text).starts_with("0x");
  const char* end = text.data() + text.size();
  int value = 0;
  const auto parsed = std::from_chars(text.data() + (hex ? 2 : 0), end, value, hex ? 16 : 10);
  if (parsed.ec != std::errc() || parsed.ptr != end || value < least || value > most) {
    return describe<LogicError>(what, " must be a number from ", least, " to ", most, ", not \"",
                                printable(text), "\"");
  }
  number = value;
  return {};
}

Error parseChoices(std::string_view list, std::vector<Settings::Choice>& choices) {
  while (!list.empty()) {
    const std::string_view item = list.substr(0, list.find(','));
    list.remove_prefix(std::min(list.size(), item.size() + 1));
    if (trimmed(item).empty()) continue;
    const size_t colon = item.find(':');
    auto& choice = choices.emplace_back();
    choice.nic = trimmed(item.substr(0, colon));
    if (colon == std::string_view::npos) continue;
    const std::string_view port = trimmed(item.substr(colon + 1));
    if (Error error = parseNumber("a port in TP_IBV_DEVICE", port, 1, 255, choice.port)) {
      return error;
    }
  }
  return {};
}

}  // namespace

Error Settings::from(const Options& options, Settings& settings) {
  Error error = parseChoices(options.device.empty() ? environment("TP_IBV_DEVICE") : options.device,
                             settings.choices);
  const auto number = [&](std::optional<int> option, const char* variable, int least, int most) {
    const std::string text = option ? std::to_string(*option) : std::string(environment(variable));
    const std::string what = option ? concat("the option for ", variable) : variable;
    std::optional<int> value;
    if (!error && !text.empty()) error = parseNumber(what, text, least, most, value);
    return value;
  };
  settings.gidIndex = number(options.gidIndex, "TP_IBV_GID_INDEX", 0, 255);
  Traffic& traffic = settings.traffic;
  traffic.trafficClass = number(options.trafficClass, "TP_IBV_TRAFFIC_CLASS", 0, 255).value_or(0);
  traffic.serviceLevel = number(options.serviceLevel, "TP_IBV_SERVICE_LEVEL", 0, 15).value_or(0);
  traffic.timeout = number(options.timeout, "TP_IBV_TIMEOUT", 1, 31).value_or(tuning::kIbvTimeout);
  return error;
}

bool Settings::allows(const std::string& nic, std::optional<int> port) const {
  return choices.empty() || std::any_of(choices.begin(), choices.end(), [&](const Choice& choice) {
           return lowerCase(choice.nic) == lowerCase(nic) &&
                  (!port || !choice.port || choice.port == port);
         });
}

}  // namespace tensorpipe::transport::ibv
