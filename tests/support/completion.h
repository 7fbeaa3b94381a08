// Waiting for callbacks, and expectations about errors.
#pragma once

#include <memory>
#include <string>

#include <gtest/gtest.h>

#include <tensorpipe/tensorpipe.h>

namespace tensorpipe::test {

// A callback of any kind that can be waited for. The test fails unless it is called exactly once.
class Completion {
 public:
  Completion();

  void operator()(const Error& error) const;
  void operator()(const Error& error, Descriptor descriptor) const;
  void operator()(const Error& error, std::shared_ptr<Pipe> pipe) const;

  bool done() const;
  // Gives up after patience().
  Error wait() const;

  // These wait, and give up after an error.
  const Descriptor& descriptor() const;
  std::shared_ptr<Pipe> takePipe() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

inline const Error& errorOf(const Error& error) {
  return error;
}
inline const Error& errorOf(const Outcome& outcome) {
  return outcome.error;
}
inline Error errorOf(const Completion& completion) {
  return completion.wait();
}

// Gives up on an error. For steps without which a test cannot go on.
void require(const Error& error, const char* step);

testing::AssertionResult isSuccess(const Error& error);
// Whatever the case of the letters.
testing::AssertionResult mentions(const std::string& text, const std::string& words);

template <class T>
testing::AssertionResult isError(const Error& error, const std::string& words = "") {
  if (error.isOfType<T>()) return mentions(error.what(), words);
  return testing::AssertionFailure() << "it is: " << (error ? error.what() : "a success");
}

}  // namespace tensorpipe::test

// Each takes an Error, an Outcome, or a Completion, which it waits for.
#define REQUIRE_OK(result) ::tensorpipe::test::require(::tensorpipe::test::errorOf(result), #result)
#define EXPECT_OK(result) \
  EXPECT_TRUE(::tensorpipe::test::isSuccess(::tensorpipe::test::errorOf(result)))
// A third argument gives words that the error must mention.
#define EXPECT_ERROR(result, Type, ...)                                                            \
  EXPECT_TRUE(::tensorpipe::test::isError<Type>(::tensorpipe::test::errorOf(result) __VA_OPT__(, ) \
                                                    __VA_ARGS__))
