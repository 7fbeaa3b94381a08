#include <tests/support/completion.h>

#include <algorithm>
#include <condition_variable>
#include <mutex>

#include <tests/support/process.h>

namespace tensorpipe::test {

struct Completion::State {
  ~State() { EXPECT_EQ(calls, 1) << "a callback must fire exactly once"; }

  std::mutex mutex;
  std::condition_variable called;
  int calls = 0;
  Error error;
  Descriptor descriptor;
  std::shared_ptr<Pipe> pipe;
};

Completion::Completion() : state_(std::make_shared<State>()) {}

void Completion::operator()(const Error& error) const {
  const std::lock_guard lock(state_->mutex);
  state_->calls++;
  state_->error = error;
  state_->called.notify_all();
}

void Completion::operator()(const Error& error, Descriptor descriptor) const {
  state_->descriptor = std::move(descriptor);
  (*this)(error);
}

void Completion::operator()(const Error& error, std::shared_ptr<Pipe> pipe) const {
  state_->pipe = std::move(pipe);
  (*this)(error);
}

bool Completion::done() const {
  const std::lock_guard lock(state_->mutex);
  return state_->calls > 0;
}

Error Completion::wait() const {
  std::unique_lock lock(state_->mutex);
  if (!state_->called.wait_for(lock, patience(), [&] { return state_->calls > 0; })) {
    lock.unlock();
    giveUp("hung waiting for a callback");
  }
  return state_->error;
}

const Descriptor& Completion::descriptor() const {
  require(wait(), "readDescriptor");
  return state_->descriptor;
}

std::shared_ptr<Pipe> Completion::takePipe() const {
  require(wait(), "accept");
  return std::move(state_->pipe);
}

void require(const Error& error, const char* step) {
  if (error) giveUp(std::string(step) + " failed: " + error.what());
}

testing::AssertionResult isSuccess(const Error& error) {
  return error ? testing::AssertionFailure() << error.what() : testing::AssertionSuccess();
}

testing::AssertionResult mentions(const std::string& text, const std::string& words) {
  const auto sameLetter = [](unsigned char a, unsigned char b) { return tolower(a) == tolower(b); };
  const bool found = words.empty() || std::search(text.begin(), text.end(), words.begin(),
                                                  words.end(), sameLetter) != text.end();
  return testing::AssertionResult(found) << "looked for '" << words << "' in: " << text;
}

}  // namespace tensorpipe::test
