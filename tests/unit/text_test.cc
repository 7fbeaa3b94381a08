#include <gtest/gtest.h>

#include <tensorpipe/common/text.h>
#include <tensorpipe/core/url.h>
#include <tensorpipe/os/socket.h>

namespace tensorpipe::test {
namespace {

TEST(Text, PrintableIsOneBoundedLine) {
  EXPECT_EQ(printable("a\nb\x1b\xff"), "a\\x0ab\\x1b\\xff");
  EXPECT_LT(printable(std::string(1 << 20, '\n')).size(), 4096);
}

TEST(Urls, EveryByteOfAKeySurvivesBeingWrittenAndParsed) {
  core::Url url{"uv", "[::1]:80", "<"};
  for (int byte = 0; byte < 256; byte++) url.key += static_cast<char>(byte);
  core::Url parsed;
  ASSERT_FALSE(core::Url::parse(url.toString(), parsed));
  EXPECT_EQ(parsed.scheme, url.scheme);
  EXPECT_EQ(parsed.address, url.address);
  EXPECT_EQ(parsed.key, url.key);
}

TEST(Urls, HostsAndPorts) {
  const std::pair<const char*, const char*> cases[] = {
      {"node", "node:0"},    {" node:80 ", "node:80"}, {"::1", "[::1]:0"},
      {"[::1]", "[::1]:0"},  {"[::1]:80", "[::1]:80"}, {"fe80::1%eth0", "[fe80::1%eth0]:0"},
      {":80", "0.0.0.0:80"}, {"", "127.0.0.1:0"},      {"node:65535", "node:65535"}};
  os::HostAndPort address;
  for (const auto& [text, meaning] : cases) {
    EXPECT_FALSE(os::HostAndPort::parse(text, address)) << text;
    EXPECT_EQ(address.toString(), meaning);
  }
  for (const char* text : {"node:", "node:65536", "node:8 0", "[]", "[::1]80", "no de"}) {
    EXPECT_TRUE(os::HostAndPort::parse(text, address).isOfType<LogicError>()) << text;
  }
}

}  // namespace
}  // namespace tensorpipe::test
