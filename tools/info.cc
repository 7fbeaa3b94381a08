// Lists each backend on this machine, whether it works, and if not, why and what to change.

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstring>

#include <nlohmann/json.hpp>

#include <tools/support/backends.h>
#include <tools/support/flags.h>
#include <tools/support/memory.h>

namespace tensorpipe::tools {
namespace {

// Large enough for every channel to take it.
constexpr size_t kTrialBytes = size_t{16} << 20;
constexpr unsigned kTrialSeconds = 30;

// Runs `job` in a process of its own, so that this one never has a thread or a GPU context, and
// outlives a backend that hangs. Returns what it returned or threw.
std::string inNewProcess(const std::function<std::string()>& job) {
  std::array<int, 2> ends{};
  std::fflush(nullptr);
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) fail("cannot start a process: ", std::strerror(errno));
  if (child == 0) {
    alarm(kTrialSeconds);
    try {
      dprintf(ends[1], "%s", job().c_str());
    } catch (const std::exception& error) {
      dprintf(ends[1], "%s", error.what());
    }
    _exit(0);
  }
  close(ends[1]);
  std::string answer;
  std::array<char, 4096> part{};
  for (ssize_t length = 0; (length = read(ends[0], part.data(), part.size())) > 0;) {
    answer.append(part.data(), length);
  }
  close(ends[0]);
  int status = 0;
  waitpid(child, &status, 0);
  return WIFSIGNALED(status) ? concat("the trial ended by ", strsignal(WTERMSIG(status))) : answer;
}

nlohmann::json listBackends() {
  const std::string answer = inNewProcess([] {
    auto list = nlohmann::json::array();
    for (const BackendInfo& backend : makeContext()->backends()) {
      list.push_back({{"name", backend.name},
                      {"kind", backend.isTransport ? "transport" : "channel"},
                      {"priority", backend.priority},
                      {"problem", backend.problem}});
    }
    return list.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  });
  auto list = nlohmann::json::parse(answer, nullptr, false);
  if (list.is_discarded()) fail("cannot list the backends: ", answer);
  return list;
}

// Sends a tensor from a second process or thread, and returns the receiver's report.
PipeInfo moveTensor(const Meeting& meeting, const Device& device) {
  const auto messageIn = [](Memory& memory) {
    return Message{.tensors = {{.buffer = memory.at(0), .length = kTrialBytes}}};
  };
  PipeInfo info;
  runTwoSides(
      meeting,
      [&](Pipe& pipe) {
        const auto memory = allocate(device, kTrialBytes);
        memory->write([](Bytes bytes) { fillPattern(bytes, 1); });
        sendNote(pipe);
        pipe.send(messageIn(*memory)).check();
        receiveNote(pipe);
      },
      [&](Pipe& pipe) {
        const auto memory = allocate(device, kTrialBytes);
        Message message = messageIn(*memory);
        receiveNote(pipe);
        pipe.recvInto(message).check();
        memory->read([](Bytes bytes) {
          if (countOffPattern(bytes, 1) > 0) fail("it delivered wrong bytes");
        });
        info = pipe.info();
        sendNote(pipe);
      });
  return info;
}

// Each returns why the backend failed a real transfer, or nothing.

std::string tryTransport(const std::string& name) {
  moveTensor({.transport = name, .channels = {"basic"}}, Device(kCpuDeviceType, 0));
  return {};
}

std::string tryChannel(const std::string& name) {
  const size_t underscore = name.find('_');
  const Device device(underscore == name.npos ? kCpuDeviceType : name.substr(0, underscore), 0);
  Meeting meeting{.oneProcess = name.ends_with("xth"), .channels = {name}};
  if (name == "mpt") meeting.transport = "uv";
  if (name.ends_with("_gdr")) meeting.transport = "ibv";
  if (name != "basic") meeting.channels.emplace_back("basic");

  const PipeInfo info = moveTensor(meeting, device);
  // Any route that took the tensor came with it, such as the one through pinned shared memory.
  if (name.ends_with("_basic")) return {};
  for (const PipeInfo::Route& route : info.routes) {
    if (route.name != name) continue;
    if (route.received.bytes > 0) return {};
    if (!route.passedOver.empty()) return route.passedOver;
  }
  return "another route took the tensor";
}

int run(bool asJson) {
  nlohmann::json backends = listBackends();
  for (nlohmann::json& backend : backends) {
    const std::string name = backend["name"];
    const bool isTransport = backend["kind"] == "transport";
    std::string problem = backend["problem"];
    const bool tried = problem.empty() && (isTransport || channelFactories().contains(name));
    if (tried) {
      problem = inNewProcess([&] { return isTransport ? tryTransport(name) : tryChannel(name); });
    }
    backend["problem"] = problem;
    backend["status"] = !problem.empty() ? "unusable" : tried ? "works" : "available";
  }

  if (asJson) {
    const nlohmann::json report{{"version", TENSORPIPE_VERSION}, {"backends", backends}};
    std::puts(report.dump(2, ' ', false, nlohmann::json::error_handler_t::replace).c_str());
    return 0;
  }
  std::printf("TensorPipe %s. A backend that \"works\" has just moved a tensor here.\n\n",
              TENSORPIPE_VERSION);
  std::printf("%-10s %-16s %8s  %s\n", "kind", "name", "priority", "status");
  for (const nlohmann::json& backend : backends) {
    const auto text = [&](const char* key) { return backend[key].get<std::string>(); };
    std::printf("%-10s %-16s %8lld  %s%s%s\n", text("kind").c_str(), text("name").c_str(),
                backend["priority"].get<long long>(), text("status").c_str(),
                text("problem").empty() ? "" : ": ", text("problem").c_str());
  }
  return 0;
}

}  // namespace
}  // namespace tensorpipe::tools

int main(int argc, char** argv) {
  using namespace tensorpipe::tools;
  CLI::App app("Tries each TensorPipe backend on this machine, and says why one does not work.");
  bool asJson = false;
  app.add_flag("--json", asJson, "Print JSON");
  parseFlags(app, argc, argv);
  return reportingErrors([&] { return run(asJson); });
}
