#include <tensorpipe/core/url.h>

#include <cctype>
#include <charconv>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::core {

namespace {

// A percent sign that begins no escape stands for itself.
std::string unescaped(std::string_view text) {
  std::string result;
  for (size_t at = 0; at < text.size(); at++) {
    const char* digits = text.data() + at + 1;
    uint8_t byte = text[at];
    uint8_t escape = 0;
    if (byte == '%' && at + 2 < text.size() &&
        std::from_chars(digits, digits + 2, escape, 16).ptr == digits + 2) {
      byte = escape;
      at += 2;
    }
    result += static_cast<char>(byte);
  }
  return result;
}

std::string escaped(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool plain = std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
                       std::string_view("-._~").find(letter) != std::string_view::npos;
    result += plain ? std::string(1, letter) : "%" + toHex({&letter, 1});
  }
  return result;
}

}  // namespace

Error Url::parse(std::string_view text, Url& url) {
  const size_t question = text.find('?');
  std::string_view location = trimmed(text.substr(0, question));
  const size_t strayKey = lowerCase(location).find("key=");
  const auto bad = [shown = printable(location.substr(0, strayKey))](const char* why) {
    return describe<LogicError>("bad URL \"", shown, "\": ", why);
  };
  if (strayKey != std::string::npos) return bad("a key must follow a question mark");
  if (location.empty()) return bad("it is empty; write it like uv://HOST:PORT or shm://NAME");

  url = {};
  if (const size_t slashes = location.find("://"); slashes != std::string_view::npos) {
    url.scheme = trimmed(location.substr(0, slashes));
    location = trimmed(location.substr(slashes + 3));
    if (url.scheme.empty()) return bad("there is no transport before ://");
  }
  url.address = location.substr(0, location.find_last_not_of('/') + 1);
  if (question == std::string_view::npos) return {};

  const std::string_view query = text.substr(question + 1);
  const size_t equals = query.find('=');
  if (equals == std::string_view::npos || lowerCase(trimmed(query.substr(0, equals))) != "key") {
    return bad("its only option is ?key=");
  }
  url.key = trimmed(unescaped(query.substr(equals + 1)));
  return url.key.empty() ? bad("its key is empty") : Error();
}

std::string Url::toString() const {
  return scheme + "://" + address + (key.empty() ? "" : "?key=" + escaped(key));
}

}  // namespace tensorpipe::core
