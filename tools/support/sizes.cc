#include <tools/support/sizes.h>

#include <charconv>
#include <cmath>
#include <iomanip>
#include <string_view>

#include <tools/support/program.h>

namespace tensorpipe::tools {

std::optional<uint64_t> parseSize(const std::string& text) {
  const std::string word = asKeyword(text);
  const char* const end = word.data() + word.size();
  double number = 0;
  const auto [rest, error] = std::from_chars(word.data(), end, number);
  if (error != std::errc()) return std::nullopt;

  std::string_view unit(rest, end);
  const size_t prefix = unit.empty() ? unit.npos : std::string_view("kmgt").find(unit[0]);
  if (prefix != unit.npos) {
    number = std::round(std::ldexp(number, 10 * (static_cast<int>(prefix) + 1)));
    unit.remove_prefix(unit.substr(1).starts_with('i') ? 2 : 1);
  }
  const bool isWhole = number >= 0 && number <= 0x1p53 && number == std::floor(number);
  if (!isWhole || !(unit.empty() || unit == "b")) return std::nullopt;
  return static_cast<uint64_t>(number);
}

std::string formatSize(uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  double number = static_cast<double>(bytes) / 1024;
  const char* prefix = "KMGTPE";
  for (; number >= 1024; number /= 1024) ++prefix;
  return concat(std::fixed, std::setprecision(1), number, ' ', *prefix, "iB");
}

}  // namespace tensorpipe::tools
