#include <tests/sim/world.h>

#include <tests/sim/check.h>
#include <tests/sim/framed.h>
#include <tests/sim/program.h>

namespace tensorpipe::test {
namespace {

// Well formed, and with numbers near those in use, so that it gets past the first checks.
std::string forgedFrame(Choices& choices) {
  const auto number = [&] {
    return static_cast<uint32_t>(choices.oneIn(16) ? ~choices.size(3) : choices.size(3));
  };
  const uint64_t load = number();
  const uint64_t chunk = wire::chunkId(load, number());
  switch (choices.below(10)) {
    case 0:
      return framed(wire::Data{chunk}, choices.size(12));
    case 1:
      return framed(wire::Credit{choices.size(63)});
    case 2: {
      wire::Request request{load, number(), number(), choices.oneIn(2)};
      request.runs.resize(choices.below(5));
      std::generate(request.runs.begin(), request.runs.end(), number);
      return framed(request);
    }
    case 3:
      return framed(wire::Offer{chunk, choices.size(63), std::to_string(number())});
    case 4:
      return framed(wire::Taken{chunk});
    case 5:
      return framed(wire::Confirm{chunk});
    case 6:
      return framed(wire::Decline{load, "no"});
    case 7:
      return framed(wire::Cancel{load, "no"});
    case 8:
      return framed(wire::Note{number(), "hello"});
    default: {
      std::string bytes(choices.size(6), '\0');
      for (char& byte : bytes) byte = static_cast<char>(choices.below(256));
      return bytes;
    }
  }
}

class World {
 public:
  World(Choices& choices, Peers peers)
      : choices_(choices),
        peers_(peers),
        // A few runs pass the thresholds of tuning.h, and those are slow.
        sizeBits_(peers == Peers::kHonest && choices.oneIn(100) ? 21 : 11),
        endsOneIn_(4 + choices.size(8)),
        fabric_(choices),
        wires_{makeWire(), makeWire()},
        sides_{Side(*this, wires_[0], wires_[1]), Side(*this, wires_[1], wires_[0])} {
    sides_[0].program.meet(sides_[1].program);
    sides_[1].program.meet(sides_[0].program);
  }

  void stepAtRandom() {
    Side& side = sides_[choices_.below(2)];
    const uint64_t choice = choices_.below(16);
    if (choice < 3) {
      if (side.out.canCarry()) side.out.carry(choices_);
    } else if (choice < 13) {
      side.endpoint.step();
    } else if (side.endpoint.alive()) {
      act(side);
    }
  }

  void finish() {
    for (Side& side : sides_) {
      establish(side);
      if (side.endpoint.alive()) side.program.readEverything();
    }
    runUntilQuiet();
    for (Side& side : sides_) side.program.checkDelivery();
    for (Side& side : sides_) {
      if (side.endpoint.alive()) side.program.close();
    }
    runUntilQuiet();
    for (Side& side : sides_) {
      TP_CHECK(!side.endpoint.alive() || side.endpoint.retired());
      TP_CHECK(side.endpoint.pendingOps() == 0);
      side.program.checkBuffersWereLeftAlone();
    }
    TP_CHECK(fabric_.exposed.empty());
  }

 private:
  struct Side {
    Side(World& world, Wire& out, Wire& in)
        : out(out),
          endpoint(world.choices_, world.fabric_, out, in),
          program(world.choices_, endpoint, world.sizeBits_) {}

    Wire& out;
    Endpoint endpoint;
    Program program;
    bool established = false;
  };

  Wire makeWire() {
    return {.capacity = (size_t{1} << (sizeBits_ - 8)) + choices_.size(sizeBits_ + 3)};
  }

  void establish(Side& side) {
    if (std::exchange(side.established, true)) return;
    side.endpoint.establish(sides_[&side == sides_.data() ? 1 : 0].endpoint.terms());
  }

  void act(Side& side) {
    switch (choices_.below(12)) {
      case 0:
      case 1:
      case 2:
        return side.program.write();
      case 3:
      case 4:
        return side.program.askForMessage();
      case 5:
        return side.program.readDescribed();
      case 6:
        return side.program.withdrawOne();
      case 7:
        return side.program.checkMemory();
      case 8:
        if (!choices_.oneIn(endsOneIn_)) return;
        return choices_.oneIn(2) ? side.program.close() : side.endpoint.kill();
      case 9:
        if (peers_ == Peers::kHostile && choices_.oneIn(3)) tamper(side);
        return;
      default:
        return establish(side);
    }
  }

  void tamper(Side& side) {
    for (Side& each : sides_) each.program.distrust();
    std::string& bytes = side.out.unsent;
    if (!bytes.empty() && choices_.oneIn(3)) {
      bytes[choices_.below(bytes.size())] = static_cast<char>(choices_.below(256));
    } else if (side.endpoint.protocol().allWritten() && !side.out.senderGone) {
      bytes += forgedFrame(choices_);
    }
  }

  void runUntilQuiet() {
    constexpr int kMostSteps = 2'000'000;
    for (int steps = 0;; steps++) {
      TP_CHECK(steps < kMostSteps);
      bool moved = false;
      for (Side& side : sides_) {
        moved |= side.endpoint.step();
        if (!side.out.canCarry()) continue;
        side.out.carry(choices_);
        moved = true;
      }
      if (!moved) return;
    }
  }

  Choices& choices_;
  const Peers peers_;
  const unsigned sizeBits_;
  const uint64_t endsOneIn_;
  Fabric fabric_;
  std::array<Wire, 2> wires_;
  std::array<Side, 2> sides_;
};

}  // namespace

void simulate(Choices& choices, Peers peers, const std::function<bool()>& goOn) {
  World world(choices, peers);
  while (goOn()) world.stepAtRandom();
  world.finish();
}

}  // namespace tensorpipe::test
