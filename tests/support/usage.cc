#include <tests/support/usage.h>

#include <unistd.h>

#include <ctime>
#include <filesystem>
#include <fstream>
#include <thread>

namespace tensorpipe::test {
namespace {

namespace fs = std::filesystem;

std::string firstLineOf(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

}  // namespace

std::map<int, std::string> openDescriptors() {
  std::map<int, std::string> descriptors;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    const std::string target = fs::read_symlink(entry, closed);
    const bool isThisListing = target.starts_with("/proc/") && target.ends_with("/fd");
    if (!closed && !isThisListing) descriptors[std::stoi(entry.path().filename())] = target;
  }
  return descriptors;
}

size_t libraryThreads() {
  // The library names its threads. The others have the name of the process.
  const std::string processName = firstLineOf("/proc/self/comm");
  size_t count = 0;
  for (const auto& task : fs::directory_iterator("/proc/self/task")) {
    const std::string name = firstLineOf(task.path() / "comm");
    count += !name.empty() && name != processName;
  }
  return count;
}

size_t sharedMappings() {
  std::ifstream maps("/proc/self/maps");
  size_t count = 0;
  for (std::string line; std::getline(maps, line);) count += line.find("memfd:") != line.npos;
  return count;
}

size_t residentBytes() {
  size_t pages = 0;
  size_t resident = 0;
  std::ifstream("/proc/self/statm") >> pages >> resident;
  return resident * static_cast<size_t>(getpagesize());
}

std::chrono::nanoseconds cpuTime() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

double cpuShareOver(std::chrono::milliseconds period) {
  const auto before = cpuTime();
  std::this_thread::sleep_for(period);
  return std::chrono::duration<double>(cpuTime() - before) / period;
}

}  // namespace tensorpipe::test
