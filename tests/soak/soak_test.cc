// Senders over every path, with random sizes and random deaths, into one receiver.
#include <array>
#include <atomic>
#include <iostream>
#include <random>
#include <thread>

#include <tests/support/shared.h>
#include <tests/support/side.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {
namespace {

// A sender's number is the upper half of its messages' seeds, and their count is the lower.
constexpr int kCountBits = 32;

struct Ledger {
  struct Sender {
    std::atomic<uint32_t> written;
    std::atomic<uint32_t> received;
  };

  std::array<Sender, 1 << 16> senders;
  std::atomic<uint64_t> bytes;
};

Shape shapeOf(uint64_t seed) {
  std::mt19937_64 random(seed);
  // Every order of magnitude is as likely as the next.
  const auto size = [&](int bits) { return random() % (size_t{1} << (random() % (bits + 1))); };
  Shape shape{.metadataBytes = size(12)};
  const bool many = random() % 32 == 0;
  shape.tensors.resize(many ? size(11) : random() % 4);
  shape.payloads.resize(random() % 3);
  for (size_t& length : shape.tensors) length = size(many ? 15 : 24);
  for (size_t& length : shape.payloads) length = size(17);
  return shape;
}

// Keeps up to three writes in flight, until it is killed or leaves in one of two ways.
void sendUntilDeath(uint64_t number, const std::string& url, Ledger& ledger) {
  std::mt19937 random(number);
  const std::vector<Path> paths = cpuPaths();
  Context context;
  paths[random() % paths.size()].registerBackends(context);
  const auto pipe = context.connect(url);
  setDiagnosis([&] { return pipe->info().toString(); });
  std::atomic<uint32_t>& written = ledger.senders.at(number).written;

  const uint32_t count = random() % 500;
  for (uint32_t next = 0; next < count;) {
    std::vector<Parcel> parcels;
    std::vector<Operation> sends;
    for (size_t i = random() % 3; i < 3; i++, next++) {
      const uint64_t seed = number << kCountBits | next;
      sends.push_back(
          pipe->startSend(parcels.emplace_back(Parcel::filled(shapeOf(seed), seed)).message()));
    }
    for (size_t i = 0; i < sends.size(); i++) {
      REQUIRE_OK(sends[i].wait(patience()));
      written++;
      parcels[i].scribble();
    }
  }
  if (random() % 2 == 0) exitAtOnce();
}

class Receiver {
 public:
  explicit Receiver(Ledger& ledger) : ledger_(ledger) { acceptNext(); }
  ~Receiver() { context_->join(); }

  std::string url() const { return listener_->url(); }
  size_t openPipes() const { return openPipes_; }

 private:
  void acceptNext() {
    listener_->accept([this](const Error& error, const std::shared_ptr<Pipe>& pipe) {
      if (error) return;
      openPipes_++;
      describeNext(pipe);
      acceptNext();
    });
  }

  void describeNext(const std::shared_ptr<Pipe>& pipe) {
    pipe->readDescriptor([this, pipe](const Error& error, const Descriptor& descriptor) {
      if (error) return end(error);
      const uint64_t seed = seedOf(descriptor.metadata);
      const auto parcel = std::make_shared<Parcel>(Parcel::blank(shapeOf(seed), seed));
      ASSERT_TRUE(parcel->isDescribedBy(descriptor));
      pipe->read(parcel->allocation(), [this, pipe, parcel, seed](const Error& readError) {
        if (readError) return end(readError);
        EXPECT_TRUE(parcel->isIntact());
        EXPECT_EQ(ledger_.senders.at(seed >> kCountBits).received++, static_cast<uint32_t>(seed));
        for (const auto& tensor : parcel->message().tensors) ledger_.bytes += tensor.length;
        describeNext(pipe);
      });
    });
  }

  void end(const Error& error) {
    EXPECT_TRUE(error.isOfType<EOFError>() || error.isOfType<PeerLostError>()) << error.what();
    openPipes_--;
  }

  Ledger& ledger_;
  std::atomic<size_t> openPipes_ = 0;
  const std::shared_ptr<Context> context_ = makeContext();
  const std::shared_ptr<Listener> listener_ = context_->listen({"uv://127.0.0.1"});
};

void receiveUntilTold(const Line& line, Ledger& ledger) {
  const Receiver receiver(ledger);
  line.say(receiver.url());
  while (line.hear() != "every sender is gone") continue;
  waitUntil("every successful write has arrived, and every pipe has ended", [&] {
    return receiver.openPipes() == 0 &&
           std::all_of(ledger.senders.begin(), ledger.senders.end(),
                       [](const auto& sender) { return sender.received >= sender.written; });
  });
}

void soak(size_t senders, Clock::duration duration, Clock::duration betweenKills) {
  const Shared<Ledger> ledger;
  const auto lines = Line::makePair();
  const Process receiver([&] { receiveUntilTold(lines.second, *ledger); });
  const std::string url = lines.first.hear();

  uint64_t started = 0;
  const auto start = [&] {
    const uint64_t number = started++;
    return std::make_unique<Process>([&] { sendUntilDeath(number, url, *ledger); });
  };
  std::vector<std::unique_ptr<Process>> slots(senders);
  std::generate(slots.begin(), slots.end(), start);

  // A quarter are never killed, so that a hang cannot hide behind the kills.
  std::mt19937 random(testing::UnitTest::GetInstance()->random_seed());
  size_t kills = 0;
  for (const auto end = Clock::now() + duration;
       Clock::now() < end && !testing::Test::HasFailure();) {
    std::this_thread::sleep_for(betweenKills);
    lines.first.say("go on");
    for (auto& slot : slots) {
      if (slot->hasEnded()) slot = start();
    }
    auto& victim = slots[senders / 4 + random() % (senders - senders / 4)];
    victim->kill();
    victim = start();
    kills++;
  }
  for (auto& slot : slots) slot->kill();
  lines.first.say("every sender is gone");

  uint64_t written = 0;
  for (const Ledger::Sender& sender : ledger->senders) written += sender.written;
  EXPECT_GT(written, 0);
  std::cout << started << " senders, " << kills << " kills, " << written << " messages, "
            << ledger->bytes / kMiB << " MiB\n";
}

TEST(Soak, AFewSendersForAMoment) {
  soak(8, 2s, 50ms);
}

TEST(Soak, Long_ThirtyTwoSendersForTenMinutes) {
  soak(32, 10min, 100ms);
}

}  // namespace
}  // namespace tensorpipe::test
