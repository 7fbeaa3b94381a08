// Both ends of a pipe in the calling process, for tests in which the path does not matter.
#pragma once

#include <tests/support/side.h>
#include <tests/support/usage.h>

namespace tensorpipe::test {

// Assembled in the classic way, so its listeners make no key.
inline std::shared_ptr<Context> contextFor(const std::string& path, ContextOptions options = {}) {
  auto context = std::make_shared<Context>(std::move(options));
  cpuPath(path).registerBackends(*context);
  return context;
}

inline std::shared_ptr<Pipe> acceptOne(Listener& listener) {
  std::shared_ptr<Pipe> pipe;
  REQUIRE_OK(listener.accept(pipe, patience()));
  return pipe;
}

inline void expectNobodyWaits(Listener& listener) {
  std::shared_ptr<Pipe> pipe;
  EXPECT_ERROR(listener.accept(pipe, 5ms), TimeoutError);
}

// The error with which a pipe ends, if nobody writes to it.
inline Error endOf(Pipe& pipe) {
  Descriptor descriptor;
  return pipe.peek(descriptor, patience()).error;
}

inline void expectToCarry(Pipe& from, Pipe& to, const Shape& shape = {.tensors = {1000}}) {
  const Parcel sent = Parcel::filled(shape, 1);
  Parcel received = Parcel::blank(shape, 1);
  const Operation sending = from.startSend(sent.message());
  REQUIRE_OK(to.recvInto(received.message(), patience()));
  REQUIRE_OK(sending.wait(patience()));
  EXPECT_TRUE(received.isIntact());
}

// Dials `url`, and shows that it leads to `listener`.
inline void expectToGetIn(Context& client, const std::string& url, Listener& listener) {
  const auto pipe = client.connect(url);
  REQUIRE_OK(pipe->send({}, patience()));
  const auto accepted = acceptOne(listener);
  expectToCarry(*accepted, *pipe);
}

// The message of the exception of type T that `call` must throw.
template <class T>
std::string thrownBy(const std::function<void()>& call) {
  try {
    call();
  } catch (const T& exception) {
    return exception.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

// libuv opens one pipe for the whole process with its first loop, and keeps it.
inline std::map<int, std::string> descriptorsAtRest() {
  contextFor("uv_basic")->listen({"uv://127.0.0.1"});
  return openDescriptors();
}

inline const Shape kLarge{.tensors = {3 * kMiB + 1}};

// Those that lead from one process to another.
inline std::vector<Path> pathsBetweenProcesses() {
  std::vector<Path> paths = cpuPaths();
  std::erase_if(paths, [](const Path& path) { return path.oneProcess; });
  return paths;
}

}  // namespace tensorpipe::test

// A test whose body runs in a child process, under the watchdog.
#define CHILD_TEST(suite, name)                    \
  void suite##name();                              \
  TEST(suite, name) {                              \
    ::tensorpipe::test::runInProcess(suite##name); \
  }                                                \
  void suite##name()
