// Messages arrive whole and in order, by the intended route.
#include <thread>

#include <tests/contract/contract.h>

namespace tensorpipe::test {
namespace {

// Sends the shapes one after another. Each side changes between the two APIs at its own pace.
void expectDelivery(const Path& path, const std::vector<Shape>& shapes) {
  runSides(
      path,
      [&](Side& side) {
        for (size_t i = 0; i < shapes.size(); i++) {
          i % 2 == 0 ? side.write(shapes[i], i) : side.send(shapes[i], i);
        }
      },
      [&](Side& side) {
        for (size_t i = 0; i < shapes.size(); i++) {
          i % 4 < 2 ? side.read(shapes[i], i) : side.recv(shapes[i], i);
        }
      });
}

Shape mixedShape(const Side& side, size_t index) {
  if (index % 16 == 3) return side.large();
  return {.tensors = std::vector<size_t>(index % 4, index * 997 % 70'000), .payloads = {index % 3}};
}

TEST_P(Contract, TakesTheIntendedRouteInBothDirections) {
  const auto expectRoute = [](Side& side) {
    const PipeInfo info = side.pipe->info();
    EXPECT_EQ(info.state, "established");
    EXPECT_EQ(info.transport, side.path.transport) << info.toString();
    EXPECT_EQ(info.messagesSent, 1);
    EXPECT_EQ(info.messagesReceived, 1);
    const PipeInfo::Route route = routeOf(info, side.path.route);
    EXPECT_GE(route.sent.bytes, side.path.largeBytes) << info.toString();
    EXPECT_GE(route.received.bytes, side.path.largeBytes) << info.toString();
  };
  run(
      [&](Side& side) {
        side.write(side.large(), 1);
        side.read(side.large(), 2);
        expectRoute(side);
      },
      [&](Side& side) {
        side.recv(side.large(), 1);
        side.send(side.large(), 2);
        expectRoute(side);
      });
}

TEST_P(Contract, SizesAroundEveryThresholdArrive) {
  std::vector<Shape> shapes;
  for (size_t size = 1; size < GetParam().largeBytes; size *= 2) {
    if (GetParam().effort < 1 && size > 64 * kKiB && size < 2 * kMiB) continue;
    for (const size_t near : {size - 1, size, size + 1}) shapes.push_back({.tensors = {near}});
  }
  expectDelivery(GetParam(), shapes);
}

TEST_P(Contract, OddShapesArrive) {
  const size_t large = GetParam().largeBytes;
  expectDelivery(GetParam(), {{},
                              {.tensors = {0}},
                              {.tensors = {0, 0}, .payloads = {0, 0}},
                              {.payloads = {4, 8, 0, 500}},
                              {.tensors = {0, large, 0, 1, 0}, .payloads = {0, 7}},
                              {.payloads = {large, 0, 3}},
                              {.tensors = {5, large / 2, 20'000, large / 2}, .payloads = {70'000}},
                              {.tensors = std::vector<size_t>(1100, 3001)}});
}

TEST_P(Contract, VeryManyTensorsArrive) {
  const Path& path = GetParam();
  // The second has more pieces than one system call takes.
  expectDelivery(path, {{.tensors = std::vector<size_t>(path.scaled(100'000), 33)},
                        {.tensors = std::vector<size_t>(path.scaled(1100), 17 * kKiB)}});
}

TEST_P(Contract, LargeMetadataArrives) {
  expectDelivery(GetParam(), {{.tensors = {1}, .metadataBytes = GetParam().scaled(10'000'000)}});
}

TEST_P(Contract, Long_TensorsPastTwoAndFourGibibytesArrive) {
  expectDelivery(GetParam(), {{.tensors = {2 * kGiB + 1}}, {.tensors = {4 * kGiB + 1}}});
}

TEST_P(Contract, NamesAndDevicesArriveUnchanged) {
  const Shape shape{.tensors = {8, 8, 8}};
  const Device unknown("npu", 7);
  run(
      [&](Side& side) {
        EXPECT_EQ(side.pipe->getRemoteName(), side.listener ? "dialler" : "listener");
        Parcel parcel = side.filled(shape);
        parcel.message().tensors[1].targetDevice = Device(kCpuDeviceType, 0);
        parcel.message().tensors[2].targetDevice = unknown;
        EXPECT_OK(side.startWrite(parcel));
      },
      [&](Side& side) {
        EXPECT_EQ(side.pipe->getRemoteName(), side.listener ? "dialler" : "listener");
        const Descriptor descriptor = side.startReadDescriptor().descriptor();
        ASSERT_EQ(descriptor.tensors.size(), 3);
        EXPECT_TRUE(descriptor.tensors[0].sourceDevice ==
                    side.filled(shape).message().tensors[0].buffer.device());
        EXPECT_FALSE(descriptor.tensors[0].targetDevice.has_value());
        EXPECT_TRUE(descriptor.tensors[1].targetDevice == Device(kCpuDeviceType, 0));
        EXPECT_TRUE(descriptor.tensors[2].targetDevice == unknown);
        const Parcel parcel = side.blank(shape);
        EXPECT_OK(side.startRead(parcel));
        EXPECT_TRUE(parcel.isIntact());
      });
}

// Queues everything in both directions before the pipe is established.
TEST_P(Contract, QueuedOperationsCompleteInOrderInBothDirections) {
  const size_t count = GetParam().scaled(64);
  const auto body = [&](Side& side) {
    std::vector<Parcel> outgoing;
    std::vector<Parcel> incoming;
    for (size_t i = 0; i < count; i++) {
      outgoing.push_back(side.filled(mixedShape(side, i), i));
      incoming.push_back(side.blank(mixedShape(side, i), i));
    }
    const Side fresh = side.listener ? side.another() : side;
    const auto pipe = side.listener ? fresh.pipe : side.context->connect(side.url);

    size_t written = 0;
    size_t described = 0;
    size_t read = 0;
    const Completion allWritten;
    const Completion allRead;
    const auto inTurn = [count](size_t& next, size_t index, const Completion& last) {
      return [&next, &last, index, count](const Error& error) {
        EXPECT_OK(error);
        EXPECT_EQ(next++, index);
        if (next == count) last(error);
      };
    };
    for (size_t i = 0; i < count; i++) {
      pipe->write(outgoing[i].message(), inTurn(written, i, allWritten));
      pipe->readDescriptor([&, i](const Error& error, const Descriptor& descriptor) {
        REQUIRE_OK(error);
        EXPECT_EQ(described++, i);
        EXPECT_TRUE(incoming[i].isDescribedBy(descriptor));
        pipe->read(incoming[i].allocation(), inTurn(read, i, allRead));
      });
    }
    if (!side.listener) side.line.meet();
    EXPECT_OK(allWritten);
    EXPECT_OK(allRead);
    for (const Parcel& parcel : incoming) EXPECT_TRUE(parcel.isIntact());
    side.line.meet();
  };
  run(body, body);
}

TEST_P(Contract, TheNextDescriptorWaitsForTheRead) {
  run(
      [](Side& side) {
        const Parcel one = side.filled(side.small(), 1);
        const Parcel two = side.filled(side.small(), 2);
        const Completion first = side.startWrite(one);
        EXPECT_OK(side.startWrite(two));
        EXPECT_TRUE(first.done());
      },
      [](Side& side) {
        const Parcel one = side.blank(side.small(), 1);
        const Parcel two = side.blank(side.small(), 2);
        const Completion first = side.startReadDescriptor();
        const Completion second = side.startReadDescriptor();
        EXPECT_TRUE(one.isDescribedBy(first.descriptor()));
        std::this_thread::sleep_for(10ms);
        EXPECT_FALSE(second.done());
        EXPECT_OK(side.startRead(one));
        EXPECT_TRUE(two.isDescribedBy(second.descriptor()));
        EXPECT_OK(side.startRead(two));
        EXPECT_TRUE(one.isIntact());
        EXPECT_TRUE(two.isIntact());
      });
}

TEST_P(Contract, ManyThreadsMayWriteToOnePipe) {
  constexpr size_t kThreads = 4;
  const size_t each = GetParam().scaled(50);
  const auto shapeOf = [](const Side& side, size_t seed) {
    return seed % 41 == 7 ? side.large() : side.small();
  };
  run(
      [&](Side& side) {
        std::vector<std::jthread> threads;
        for (size_t thread = 0; thread < kThreads; thread++) {
          threads.emplace_back([&, thread] {
            for (size_t seed = thread * each; seed < (thread + 1) * each; seed++) {
              const Shape shape = shapeOf(side, seed);
              thread % 2 == 0 ? side.write(shape, seed) : side.send(shape, seed);
            }
          });
        }
      },
      [&](Side& side) {
        std::vector<size_t> next(kThreads);
        for (size_t i = 0; i < kThreads * each; i++) {
          Descriptor descriptor;
          REQUIRE_OK(side.pipe->peek(descriptor, patience()));
          const uint64_t seed = seedOf(descriptor.metadata);
          EXPECT_EQ(seed % each, next.at(seed / each)++);
          side.recv(shapeOf(side, seed), seed);
        }
      });
}

}  // namespace
}  // namespace tensorpipe::test
