// Two agents in two processes, each calling the other from many threads.
#include <agent.h>

#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <iostream>
#include <thread>

namespace framework {
namespace {

constexpr int kThreads = 8;
constexpr int kCallsPerThread = 12;
constexpr unsigned kDeadlineSeconds = 60;

// Stands in for the store through which agents publish their URLs and wait for each other.
std::string exchange(int store, const std::string& mine) {
  std::array<char, 512> theirs{};
  require(send(store, mine.data(), mine.size(), 0) > 0 &&
              recv(store, theirs.data(), theirs.size() - 1, 0) > 0,
          "the other agent is alive");
  return theirs.data();
}

std::vector<std::vector<char>> tensorsOf(int thread, int call) {
  const auto value = static_cast<char>(thread * kCallsPerThread + call);
  return {std::vector<char>(call, value), {}, std::vector<char>((size_t{1024} << call) + 1, value)};
}

void callMany(Agent& agent, const std::string& name, int thread) {
  std::vector<std::future<Call>> answers;
  for (int i = 0; i < kCallsPerThread; ++i) answers.push_back(agent.call(tensorsOf(thread, i)));
  for (int i = 0; i < kCallsPerThread; ++i) {
    const Call answer = answers[i].get();
    require(answer.tensors == tensorsOf(thread, i), "the tensors come back");
    require(answer.caller == name, "the callee knows the caller's name");
  }
}

// Returns the transport.
std::string runAgent(int store, const std::string& name, const std::string& peer) {
  alarm(kDeadlineSeconds);
  Agent agent(name);
  agent.connect(peer, exchange(store, agent.url()));
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) threads.emplace_back(callMany, std::ref(agent), name, i);
  for (std::thread& thread : threads) thread.join();
  std::string transport = agent.transport();

  exchange(store, "done");
  agent.join();
  try {
    agent.call({}).get();
    require(false, "a call after join fails");
  } catch (const std::runtime_error&) {
  }
  return transport;
}

}  // namespace
}  // namespace framework

extern "C" [[gnu::visibility("default")]] void runJob() {
  using framework::require;
  std::array<int, 2> store{};
  require(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, store.data()) == 0, "there is a store");
  const pid_t worker = fork();
  if (worker == 0) {
    framework::runAgent(store[1], "worker", "trainer");
    _exit(0);
  }
  const std::string transport = framework::runAgent(store[0], "trainer", "worker");
  int status = -1;
  require(waitpid(worker, &status, 0) == worker && status == 0, "the worker ends well");
  std::cout << "job done" << (transport.empty() ? "" : " over ") << transport << std::endl;
}
