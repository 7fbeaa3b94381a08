#include <tensorpipe/common/text.h>

#include <algorithm>
#include <cctype>

namespace tensorpipe {

std::string printable(std::string_view text) {
  constexpr size_t kLongest = 500;
  std::string result;
  for (const char letter : text.substr(0, kLongest)) {
    if (letter >= ' ' && letter <= '~') {
      result += letter;
    } else {
      result += "\\x" + toHex({&letter, 1});
    }
  }
  return text.size() > kLongest ? result + "..." : result;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

std::string lowerCase(std::string_view text) {
  std::string result(text);
  for (char& letter : result) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return result;
}

std::string toHex(std::string_view bytes) {
  std::string result;
  for (const char byte : bytes) {
    result += "0123456789abcdef"[(byte >> 4) & 15];
    result += "0123456789abcdef"[byte & 15];
  }
  return result;
}

}  // namespace tensorpipe
