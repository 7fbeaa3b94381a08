// A caller's mistake names its cause, and leaves the context usable.
#include <tests/faults/local.h>

namespace tensorpipe::test {
namespace {

// One context that talks to itself.
struct Loopback {
  explicit Loopback(const Limits& limits = {})
      : context(makeContext(ContextOptions().limits(limits))),
        listener(context->listen({"uv://127.0.0.1"})),
        near(context->connect(listener->url())),
        far(acceptOne(*listener)) {}
  ~Loopback() { expectToGetIn(*context, listener->url(), *listener); }

  std::shared_ptr<Context> context;
  std::shared_ptr<Listener> listener;
  std::shared_ptr<Pipe> near;
  std::shared_ptr<Pipe> far;
};

const Shape kShape{.tensors = {100, 200}, .payloads = {10}};

void expectBadAllocation(const std::string& words, const std::function<void(Allocation&)>& spoil) {
  for (const Shape& shape : {kShape, Shape{.tensors = {100, 3 * kMiB}, .payloads = {10}}}) {
    const Loopback pair;
    const Parcel sent = Parcel::filled(shape, 0);
    const Operation sending = pair.near->startSend(sent.message());
    const Completion described;
    pair.far->readDescriptor(described);
    REQUIRE_OK(described);

    const Parcel target = Parcel::blank(shape, 0);
    Allocation allocation = target.allocation();
    spoil(allocation);
    const Completion read;
    pair.far->read(allocation, read);
    EXPECT_ERROR(read, LogicError, words);
    EXPECT_TRUE(target.isScribbled());
    EXPECT_TRUE(endOf(*pair.near));
  }
}

CHILD_TEST(Mistakes, AnAllocationOfTheWrongShape) {
  expectBadAllocation("tensor", [](Allocation& allocation) { allocation.tensors.pop_back(); });
  expectBadAllocation("payload", [](Allocation& allocation) { allocation.payloads.resize(2); });
}

CHILD_TEST(Mistakes, AnAllocationWithANullPointer) {
  expectBadAllocation("null", [](Allocation& allocation) { allocation.tensors[1].buffer = {}; });
  expectBadAllocation("null", [](Allocation& allocation) { allocation.payloads[0] = {}; });
}

CHILD_TEST(Mistakes, AReadWithNoDescriptor) {
  const Loopback pair;
  const Completion read;
  pair.far->read({}, read);
  EXPECT_ERROR(read, LogicError, "descriptor");
}

CHILD_TEST(Mistakes, ANullPointerFailsABlockingCallAndACallbacksPipe) {
  const Loopback pair;
  const Message nullTensor{.tensors = {{.length = 8}}};
  const Message nullPayload{.payloads = {{.length = 8}}};
  EXPECT_ERROR(pair.near->send(nullTensor), LogicError, "null");
  EXPECT_ERROR(pair.near->send(nullPayload), LogicError, "null");
  expectToCarry(*pair.near, *pair.far);

  const Completion bad;
  const Completion later;
  pair.near->write(nullTensor, bad);
  pair.near->write({}, later);
  EXPECT_ERROR(bad, LogicError, "null");
  EXPECT_ERROR(later, LogicError, "null");
}

CHILD_TEST(Mistakes, ABufferOfAnUnknownType) {
  struct NpuBuffer {
    void* pointer;
    Device getDevice() const { return {"npu", 0}; }
  };
  const Loopback pair;
  char byte = 0;
  EXPECT_ERROR(pair.near->send({.tensors = {{NpuBuffer{&byte}, 1}}}), LogicError, "type of buffer");
  expectToCarry(*pair.near, *pair.far);
}

CHILD_TEST(Mistakes, RecvIntoTheWrongBuffersLeavesTheMessage) {
  const Loopback pair;
  REQUIRE_OK(pair.near->send(Parcel::filled(kShape, 0).message()));
  for (const Shape& wrong :
       {Shape{.tensors = {100}, .payloads = {10}}, Shape{.tensors = {100, 199}, .payloads = {10}},
        Shape{.tensors = {100, 200}, .payloads = {11}}}) {
    Parcel parcel = Parcel::blank(wrong, 0);
    EXPECT_ERROR(pair.far->recvInto(parcel.message(), patience()), LogicError);
    EXPECT_TRUE(parcel.isScribbled());
  }
  Parcel parcel = Parcel::blank(kShape, 0);
  EXPECT_OK(pair.far->recvInto(parcel.message(), patience()));
  EXPECT_TRUE(parcel.isIntact());
}

CHILD_TEST(Mistakes, ABlockingCallFromACallback) {
  const Loopback pair;
  const Completion nested;
  pair.near->write({}, [&](const Error&) {
    OwnedMessage message;
    nested(pair.near->recv(message).error);
  });
  EXPECT_ERROR(nested, LogicError, "callback");
  expectToCarry(*pair.far, *pair.near);
}

CHILD_TEST(Mistakes, ANameRegisteredTwice) {
  const auto context = contextFor("uv_basic");
  EXPECT_TRUE(mentions(thrownBy<std::invalid_argument>(
                           [&] { context->registerTransport(5, "uv", transport::uv::create()); }),
                       "uv"));
  EXPECT_TRUE(mentions(thrownBy<std::invalid_argument>(
                           [&] { context->registerChannel(5, "basic", channel::xth::create()); }),
                       "basic"));
}

CHILD_TEST(Mistakes, BadUrls) {
  const Loopback pair;
  const std::pair<std::string, std::string> urlsAndCauses[] = {
      {"carrier://127.0.0.1:1", "carrier"},
      {"uv://127.0.0.1:65536", "65536"},
      {"uv://127.0.0.1:-1", "-1"},
      {"uv://127.0.0.1:80x", "80x"},
      {"uv://[::1", "::1"},
      {"uv://127.0.0.1:1?colour=red", "option"},
      {"", "URL"}};
  for (const auto& [url, cause] : urlsAndCauses) {
    const auto listen = [&, url = url] { pair.context->listen({url}); };
    EXPECT_TRUE(mentions(thrownBy<std::exception>(listen), cause));
    EXPECT_TRUE(mentions(endOf(*pair.context->connect(url)).what(), cause));
  }
  EXPECT_TRUE(
      mentions(thrownBy<std::invalid_argument>([&] { pair.listener->url("pigeon"); }), "pigeon"));
}

CHILD_TEST(Mistakes, AnAddressInUse) {
  for (const Path& path : {cpuPath("uv_basic"), cpuPath("shm_basic")}) {
    const auto context = contextFor(path.name);
    auto listener = context->listen({path.url});
    const std::string url = listener->url();
    const std::string error = thrownBy<std::runtime_error>([&] { context->listen({url}); });
    EXPECT_TRUE(mentions(error, "in use"));
    EXPECT_TRUE(mentions(error, listener->address(path.transport)));
    expectToGetIn(*context, url, *listener);

    // A server that restarts gets its address back at once.
    listener.reset();
    listener = context->listen({url});
    expectToGetIn(*context, url, *listener);
  }
}

// The writer learns the reader's limits in the handshake, and refuses at once.
CHILD_TEST(Limits, AMessagePastTheReadersLimitsIsRefusedByName) {
  const auto reader = makeContext(ContextOptions().limits(
      {.metadataBytes = 10 * kKiB, .tensorsPerMessage = 10, .messageBytes = kMiB}));
  const auto writer = makeContext();
  const auto listener = reader->listen({"uv://127.0.0.1"});
  const std::pair<Shape, std::string> shapesAndLimits[] = {
      {{.metadataBytes = 11 * kKiB}, "metadataBytes"},
      {{.tensors = std::vector<size_t>(6, 1), .payloads = std::vector<size_t>(5, 1)},
       "tensorsPerMessage"},
      {{.tensors = {kMiB, 1}}, "messageBytes"}};
  for (const auto& [shape, limit] : shapesAndLimits) {
    const Parcel parcel = Parcel::filled(shape, 0);
    const auto pipe = writer->connect(listener->url());
    EXPECT_TRUE(mentions(pipe->send(parcel.message(), patience()).error.what(), limit));
    const auto accepted = acceptOne(*listener);
    expectToCarry(*pipe, *accepted,
                  {.tensors = std::vector<size_t>(8, kMiB / 8),
                   .payloads = {0, 0},
                   .metadataBytes = 9 * kKiB});
    const Completion written;
    pipe->write(parcel.message(), written);
    EXPECT_TRUE(mentions(written.wait().what(), limit));
  }
}

CHILD_TEST(Limits, LengthsThatOverflowAreRefused) {
  const Loopback pair;
  char byte = 0;
  const Message::Tensor half{CpuBuffer{&byte}, SIZE_MAX / 2 + 1};
  EXPECT_ERROR(pair.near->send({.tensors = {half, half}}), LogicError, "length");
  expectToCarry(*pair.near, *pair.far);
}

}  // namespace
}  // namespace tensorpipe::test
