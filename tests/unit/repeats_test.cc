// A descriptor that repeats the last one is not decoded again, and must never be stale for it.
#include <future>
#include <random>

#include <tests/support/side.h>

namespace tensorpipe::test {
namespace {

constexpr int kMessages = 3000;

// Variants differ in one thing at a time, and come in runs.
class Script {
 public:
  Message next() {
    if (random_() % 4 == 0) variant_ ^= 1U << random_() % 5;
    const auto has = [&](unsigned bit) { return (variant_ >> bit & 1) != 0; };
    bytes_.assign(16, static_cast<char>(++number_));
    Message message;
    if (random_() % 2 == 0) message.metadata = std::to_string(number_);
    if (has(0)) message.payloads.push_back({bytes_.data(), 4});
    Message::Tensor tensor{CpuBuffer{bytes_.data()}, has(1) ? 9U : 8U};
    if (has(2)) tensor.metadata = has(3) ? "left" : "rite";
    if (has(4)) tensor.targetDevice = Device("cpu", has(3) ? 1 : 0);
    message.tensors = {tensor, tensor};
    return message;
  }

 private:
  std::minstd_rand random_{7};
  unsigned variant_ = 0;
  int number_ = 0;
  std::string bytes_;
};

template <class Got>
void expectListsOf(const Message& sent, const Got& got) {
  EXPECT_EQ(got.metadata, sent.metadata);
  ASSERT_EQ(got.payloads.size(), sent.payloads.size());
  ASSERT_EQ(got.tensors.size(), sent.tensors.size());
  for (size_t index = 0; index < sent.tensors.size(); index++) {
    EXPECT_EQ(got.tensors[index].length, sent.tensors[index].length);
    EXPECT_EQ(got.tensors[index].metadata, sent.tensors[index].metadata);
    if constexpr (std::is_same_v<Got, Descriptor>) {
      EXPECT_EQ(got.tensors[index].targetDevice, sent.tensors[index].targetDevice);
    }
  }
}

void receiveInSomeWay(Pipe& pipe, const Message& sent, std::minstd_rand& random) {
  std::string bytes(16, '\0');
  Message target = sent;
  for (auto& payload : target.payloads) payload.data = bytes.data();
  for (auto& tensor : target.tensors) {
    tensor.buffer = CpuBuffer{bytes.data()};
    tensor.metadata = random() % 8 == 0 ? "left over" : "";
  }
  const unsigned way = random() % 4;
  if (Descriptor peeked; way == 0) {
    REQUIRE_OK(pipe.peek(peeked, patience()));
    expectListsOf(sent, peeked);
  }
  if (OwnedMessage owned; way == 1) {
    REQUIRE_OK(pipe.recv(owned, patience()));
    return expectListsOf(sent, owned);
  }
  if (way == 2) {
    std::promise<Descriptor> described;
    pipe.readDescriptor([&](const Error&, Descriptor got) { described.set_value(std::move(got)); });
    expectListsOf(sent, described.get_future().get());
    Allocation allocation;
    for (const auto& payload : target.payloads) allocation.payloads.push_back({payload.data});
    for (const auto& tensor : target.tensors) allocation.tensors.push_back({tensor.buffer});
    const Completion read;
    pipe.read(std::move(allocation), read);
    REQUIRE_OK(read);
  } else {
    REQUIRE_OK(pipe.recvInto(target, patience()));
    expectListsOf(sent, target);
  }
  EXPECT_EQ(bytes[7], *static_cast<char*>(sent.tensors[0].buffer.deviceMemory().ptr));
}

// The sender waits for an answer now and then, so that the reader is idle with a read armed.
TEST(Repeats, EveryWayOfReadingGetsItsOwnMessagesDescriptor) {
  for (const char* name : {"shm_basic", "uv_basic"}) {
    runSides(
        cpuPath(name),
        [](Side& side) {
          Script script;
          for (int number = 0; number < kMessages; number++) {
            REQUIRE_OK(side.pipe->send(script.next(), patience()));
            if (number % 3 != 0) side.line.meet();
          }
        },
        [](Side& side) {
          Script script;
          std::minstd_rand random(11);
          for (int number = 0; number < kMessages && !testing::Test::HasFailure(); number++) {
            receiveInSomeWay(*side.pipe, script.next(), random);
            if (number % 3 != 0) side.line.meet();
          }
        });
  }
}

}  // namespace
}  // namespace tensorpipe::test
