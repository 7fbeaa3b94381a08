// Like the header of PyTorch's RPC agent, this knows TensorPipe only by forward declarations.
#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace tensorpipe {
class Allocation;
class Context;
class Descriptor;
class Error;
class Listener;
class Message;
class Pipe;
namespace transport {
class Context;
}
namespace channel {
class Context;
}
}  // namespace tensorpipe

namespace framework {

void require(bool condition, const std::string& what);

struct Call {
  int64_t id = 0;
  // Who the callee took the caller for.
  std::string caller;
  std::vector<std::vector<char>> tensors;
};

// Answers each call with the call's own tensors.
class Agent {
 public:
  explicit Agent(const std::string& name);

  std::string url() const;
  void connect(const std::string& name, const std::string& url);
  // From any thread. The future holds an exception if the pipe fails.
  std::future<Call> call(std::vector<std::vector<char>> tensors);
  void join();
  // The transport of the pipe that it connected, or nothing if the library cannot tell.
  std::string transport() const;

 private:
  using Reply = std::function<void(const tensorpipe::Error&, std::shared_ptr<Call>)>;

  void acceptNext();
  void serve(const std::shared_ptr<tensorpipe::Pipe>& pipe);
  static void read(const std::shared_ptr<tensorpipe::Pipe>& pipe, const Reply& reply);
  static void write(const std::shared_ptr<tensorpipe::Pipe>& pipe, std::shared_ptr<Call> call,
                    const Reply& reply);
  void settle(const tensorpipe::Error& error, const std::shared_ptr<Call>& answer);

  std::shared_ptr<tensorpipe::Context> context_;
  std::shared_ptr<tensorpipe::Listener> listener_;
  std::shared_ptr<tensorpipe::Pipe> pipe_;
  std::mutex mutex_;
  int64_t nextId_ = 0;
  bool failed_ = false;
  std::map<int64_t, std::promise<Call>> waiting_;
};

}  // namespace framework
