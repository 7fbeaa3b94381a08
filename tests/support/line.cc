#include <tests/support/line.h>

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <system_error>

#include <tests/support/process.h>

namespace tensorpipe::test {

std::pair<Line, Line> Line::makePair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw std::system_error(errno, std::generic_category(), "socketpair");
  }
  return {Line(ends[0]), Line(ends[1])};
}

void Line::say(const std::string& words) const {
  // With the terminator, since an empty packet would look like the end.
  send(socket_, words.c_str(), words.size() + 1, MSG_NOSIGNAL);
}

std::optional<std::string> Line::tryHear() const {
  pollfd readable{socket_, POLLIN, 0};
  const auto limit = std::chrono::milliseconds(2 * patience());
  if (TEMP_FAILURE_RETRY(poll(&readable, 1, static_cast<int>(limit.count()))) == 0) {
    giveUp("hung waiting for a word from the other process");
  }
  std::array<char, 4096> words{};
  ssize_t length = 0;
  // A reset, which says that the other end left words unheard, comes before its last words.
  do {
    length = recv(socket_, words.data(), words.size() - 1, 0);
  } while (length < 0 && errno == ECONNRESET);
  if (length <= 0) return std::nullopt;
  return words.data();
}

std::string Line::hear() const {
  const auto words = tryHear();
  if (!words) giveUp("the other process has ended");
  return *words;
}

void Line::await(const std::string& words) const {
  const std::string heard = hear();
  if (heard != words) giveUp("the other process said '" + heard + "', not '" + words + "'");
}

void Line::fallSilent() const {
  shutdown(socket_, SHUT_WR);
}

void Line::close() {
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
}

}  // namespace tensorpipe::test
