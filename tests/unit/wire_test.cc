#include <gtest/gtest.h>

#include <tensorpipe/core/prepare.h>
#include <tensorpipe/wire/frames.h>
#include <tensorpipe/wire/preamble.h>

namespace tensorpipe::test {
namespace {

TEST(Codec, NoPrefixOrExtensionOfAFrameDecodes) {
  const std::string bytes =
      wire::encode(wire::Setup{{1, 2, 3, 4, {"a", "b"}}, "name", 5, {{"c", "d"}}});
  wire::Setup setup;
  for (size_t length = 0; length < bytes.size(); length++) {
    EXPECT_FALSE(wire::decode(bytes.substr(0, length), setup)) << length;
  }
  EXPECT_FALSE(wire::decode(bytes + '\0', setup));
  ASSERT_TRUE(wire::decode(bytes, setup));
  EXPECT_EQ(wire::encode(setup), bytes);
}

// libnop would size each of these by the length alone.
TEST(Codec, AHugeLengthIsRefusedBeforeItIsAllocated) {
  const auto refuses = [](auto value) {
    const std::string prefix = wire::encode(value).substr(0, 1);
    for (const uint64_t length : {uint64_t{1} << 40, uint64_t{1} << 62, ~uint64_t{3}}) {
      EXPECT_FALSE(wire::decode(prefix + wire::encode(length) + "tail", value)) << length;
    }
  };
  refuses(std::string());
  refuses(std::vector<uint32_t>());
  refuses(std::vector<uint64_t>());
  refuses(std::vector<std::string>());
  refuses(std::map<std::string, std::string>());
}

TEST(Descriptors, NoPrefixDecodes) {
  std::string bytes(5000, 'x');
  const Message message{"about",
                        {{bytes.data(), 3, "payload"}},
                        {{CpuBuffer{bytes.data()}, 5000, Device("cuda", 3), "held"}, {}}};
  core::Op& op = core::Op::make(core::Op::Kind::kWrite, nullptr);
  ASSERT_FALSE(core::prepareWrite(op, message, /*inlineBytes=*/100));
  const std::string head(op.frame.data() + sizeof(wire::Header),
                         wire::Header::at(op.frame.data()).headLength());
  op.release();

  const Limits limits;
  Descriptor descriptor;
  for (size_t length = 0; length < head.size(); length++) {
    wire::DescriptorDecoder decoder(limits);
    EXPECT_TRUE(decoder.decode(head.substr(0, length), descriptor).isOfType<ProtocolError>());
  }
  wire::DescriptorDecoder decoder(limits);
  ASSERT_FALSE(decoder.decode(head, descriptor));
  EXPECT_EQ(descriptor.tensors.at(0).metadata, "held");
  EXPECT_EQ(decoder.layout().bytes, 5003);
}

// Other releases must go on recognising these bytes.
TEST(Preamble, IsFixedButForTheVersionAndIsAcceptedByteByByte) {
  using namespace std::string_literals;
  EXPECT_EQ(wire::preamble(0x0201), "\x0d\0\0\0\0\0\0\0\xb8\x01\xb9\x01\x83tnpipe\x01\x02"s);
  for (size_t length = 1; length <= wire::kPreambleBytes; length++) {
    EXPECT_FALSE(wire::checkPreamble(wire::preamble().substr(0, length))) << length;
  }
  EXPECT_TRUE(wire::checkPreamble("GET"));
}

}  // namespace
}  // namespace tensorpipe::test
