// Times lending one tensor to another process, which takes a view of it and lets go.

#include <algorithm>
#include <chrono>
#include <cstdio>

#include <tensorpipe/tensorpipe.h>
#include <tools/support/flags.h>
#include <tools/support/memory.h>
#include <tools/support/sizes.h>

namespace tensorpipe::tools {
namespace {

constexpr size_t kRounds = 2000;

void borrowAll(Pipe& pipe) {
  for (share::BorrowedMessage message; message.metadata != "last";) {
    share::borrow(pipe, message).check();
    if (!message.views.at(0)) fail("the tensor was copied: lending needs the shm transport");
    message.views.clear();
  }
}

void lendAll(Pipe& pipe, const std::vector<std::string>& sizes) {
  std::puts("Microseconds from the call of lend until the lease is done");
  std::printf("%12s %10s %10s %10s\n", "size", "first", "median", "p99");
  for (const std::string& text : sizes) {
    const size_t size = parseSize(text).value_or(0);
    if (size == 0) fail(inQuotes(text), " is not a size");
    const auto memory = allocate(parseDevice("cpu"), size, "shared");
    memory->write([](Bytes bytes) { fillPattern(bytes, 0); });
    Message message{.tensors = {{.buffer = memory->at(0), .length = size}}};

    std::vector<double> times;
    while (times.size() < kRounds) {
      if (&text == &sizes.back() && times.size() + 1 == kRounds) message.metadata = "last";
      const auto start = std::chrono::steady_clock::now();
      share::Lease lease;
      share::lend(pipe, message, lease).check();
      Outcome{lease.wait()}.check();
      const std::chrono::duration<double, std::micro> took =
          std::chrono::steady_clock::now() - start;
      times.push_back(took.count());
    }
    const double first = times.front();
    std::ranges::sort(times);
    std::printf("%12s %10.1f %10.1f %10.1f\n", formatSize(size).c_str(), first, times[kRounds / 2],
                times[kRounds * 99 / 100]);
  }
}

}  // namespace
}  // namespace tensorpipe::tools

int main(int argc, char** argv) {
  using namespace tensorpipe::tools;
  CLI::App app("Times lending a tensor to another process, and getting it back.");
  std::vector<std::string> sizes{"4K", "1M", "1G"};
  app.add_option("sizes", sizes, "Of the tensor (4K 1M 1G)");
  parseFlags(app, argc, argv);

  return reportingErrors([&] {
    runTwoSides({}, borrowAll, [&](tensorpipe::Pipe& pipe) { lendAll(pipe, sizes); });
    return 0;
  });
}
