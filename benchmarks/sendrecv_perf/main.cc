// Times and checks messages between two processes, in the manner of nccl-tests and rccl-tests.

#include <algorithm>
#include <cstdio>
#include <optional>

#include <benchmarks/sendrecv_perf/report.h>
#include <benchmarks/sendrecv_perf/row.h>
#include <tools/support/flags.h>
#include <tools/support/memory.h>
#include <tools/support/sizes.h>

namespace tensorpipe::tools {
namespace {

constexpr uint64_t kMaxIterations = 100'000'000;
constexpr size_t kMaxRows = 100'000;

struct Options {
  Row row;
  std::optional<uint64_t> minBytes;
  std::optional<uint64_t> maxBytes;
  std::optional<uint64_t> stepBytes;
  uint64_t stepFactor = 2;
  std::optional<uint64_t> iterations;
  std::optional<uint64_t> warmups;
  bool json = false;
  bool pipeReport = false;
  Meeting meeting;
};

// Takes what parseSize takes, within bounds.
CLI::Validator amount(uint64_t least, uint64_t most) {
  const auto convert = [=](std::string& text) -> std::string {
    const std::optional<uint64_t> value = parseSize(text);
    if (!value) return inQuotes(text) + " is not a whole amount such as 8, 64K or 1.5GiB";
    if (*value < least || *value > most) {
      return concat(inQuotes(text), " is not between ", least, " and ", most);
    }
    text = std::to_string(*value);
    return {};
  };
  return {convert, ""};
}

void addFlags(CLI::App& app, Options& options) {
  const Limits limits;
  Row& row = options.row;
  const auto number = [&](const char* names, auto& value, uint64_t least, uint64_t most,
                          const char* help) {
    return app.add_option(names, value, help)->transform(amount(least, most));
  };
  const auto choice = [&](const char* names, std::string& value,
                          const std::vector<std::string>& choices, const char* help) {
    app.add_option(names, value, help)->transform(asKeyword)->check(CLI::IsMember(choices));
  };

  number("-b,--minbytes", options.minBytes, 0, limits.messageBytes, "First size of a tensor (8)");
  number("-e,--maxbytes", options.maxBytes, 0, limits.messageBytes,
         "Last size (that of -b; with neither, 64M a message)");
  auto* factor = number("-f,--stepfactor", options.stepFactor, 2, 1 << 30,
                        "Multiply the size by this from row to row (2)");
  number("-i,--stepbytes", options.stepBytes, 1, limits.messageBytes, "Or add this")
      ->excludes(factor);
  number("-n,--iters", options.iterations, 1, kMaxIterations,
         "Timed messages a row (20 to 20000, by size)");
  number("-w,--warmup_iters", options.warmups, 0, kMaxIterations,
         "Messages before those (a quarter as many)");
  number("-c,--check", row.checks, 0, kMaxIterations,
         "Messages with new bytes that are checked after those (1)");
  number("--tensors", row.tensors, 1, limits.tensorsPerMessage, "Tensors a message (1)");
  number("--offset", row.offset, 0, 1 << 20, "Misalign each tensor by this many bytes (0)");
  app.add_flag("--payloads", row.payloads, "Send payloads instead of tensors");
  app.add_flag("--separate", row.separate, "Give each tensor an allocation of its own");

  choice("--mode", row.mode, {"echo", "stream", "duplex"},
         "One message there and back, with latency percentiles (the default); a stream from "
         "source to target; or streams both ways");
  choice("--interface", row.interface, {"blocking", "callbacks"}, "The API to use (blocking)");
  number("--window", row.window, 1, 1 << 20, "Outstanding writes of a stream (16)");

  auto* source = app.add_option("--source", row.source, "This side's device: cpu, cuda:N or hip:N");
  auto* target = app.add_option("--target", row.target, "The peer's device");
  app.add_option_function<std::string>(
         "--device", [&row](const std::string& name) { row.source = row.target = name; },
         "The device of both")
      ->excludes(source)
      ->excludes(target);
  choice("--memory", row.memory,
         {"plain", "vmm", "async", "pinned", "managed", "shared", "registered"},
         "How memory is allocated: plain is malloc, cudaMalloc or hipMalloc; the next four are for "
         "a GPU; shared (share::Memory) and registered (for RDMA) are for the host");

  app.add_flag("--report", options.pipeReport, "Also print the pipe's routes and counters");
  app.add_flag("--json", options.json, "Print everything as JSON");
  addMeetingFlags(app, options.meeting);
}

void settleDevices(Row& row) {
  const Device source = parseDevice(row.source);
  const Device target = parseDevice(row.target);
  const bool usesGpu = source.type != kCpuDeviceType || target.type != kCpuDeviceType;
  const bool usesHost = source.type == kCpuDeviceType || target.type == kCpuDeviceType;
  if (usesGpu && row.payloads) fail("payloads are in host memory: leave out --payloads");
  if (row.memory != "plain" && !(isHostKind(row.memory) ? usesHost : usesGpu)) {
    fail("--memory ", row.memory, " needs a ", usesGpu ? "CPU" : "GPU", " as source or target");
  }
  row.source = source.toString();
  row.target = target.toString();
}

std::vector<uint64_t> sizesOf(const Options& options) {
  const uint64_t first = options.minBytes.value_or(std::min(8UL, options.maxBytes.value_or(8)));
  const uint64_t last =
      options.maxBytes.value_or(options.minBytes.value_or((64 << 20) / options.row.tensors));
  if (first > last) fail("-b (", first, ") is above -e (", last, ")");
  if (last > Limits().messageBytes / options.row.tensors) {
    fail("a message is at most ", formatSize(Limits().messageBytes));
  }
  std::vector<uint64_t> sizes;
  for (uint64_t size = first; size <= last;) {
    if (sizes.size() == kMaxRows) fail("that is over ", kMaxRows, " rows: raise -i");
    sizes.push_back(size);
    if (!options.stepBytes && size > last / options.stepFactor) break;
    size = options.stepBytes ? size + *options.stepBytes : std::max(size * options.stepFactor, 1UL);
  }
  return sizes;
}

std::string routesUsedBetween(const PipeInfo& before, const PipeInfo& after) {
  std::string names;
  for (const PipeInfo::Route& route : after.routes) {
    const auto old = std::find_if(before.routes.begin(), before.routes.end(),
                                  [&](const auto& other) { return other.name == route.name; });
    const uint64_t earlier =
        old == before.routes.end() ? 0 : old->sent.buffers + old->received.buffers;
    if (route.sent.buffers + route.received.buffers == earlier) continue;
    names += (names.empty() ? "" : "+") + route.name;
  }
  return names.empty() ? "none" : names;
}

// Returns the number of wrong bytes.
uint64_t lead(Pipe& pipe, const Options& options, const std::vector<uint64_t>& sizes) {
  Row row = options.row;
  PipeInfo info = pipe.info();
  const auto report = options.json ? makeJsonReport(row) : makeTable(row, info, options.pipeReport);
  uint64_t wrongBytes = 0;
  for (const uint64_t size : sizes) {
    row.bytes = size;
    // Enough for a steady figure, and about as long for every size.
    const uint64_t cost = row.tensors * (size + 1024);
    row.iterations = options.iterations.value_or(std::clamp((256UL << 20) / cost, 20UL, 20'000UL));
    row.warmups = options.warmups.value_or((row.iterations + 3) / 4);
    const RowResult result = leadRow(pipe, row);
    const PipeInfo before = std::exchange(info, pipe.info());
    report->add(row, result, routesUsedBetween(before, info));
    wrongBytes += result.wrongBytes;
  }
  endRows(pipe);
  report->finish(info, wrongBytes);
  return wrongBytes;
}

}  // namespace
}  // namespace tensorpipe::tools

int main(int argc, char** argv) {
  using namespace tensorpipe::tools;
  CLI::App app(
      "Times messages between two processes, a row a size, and checks their bytes.\n"
      "Times are for one message, one way. On two hosts, the side that connects sets the options.");
  Options options;
  addFlags(app, options);
  parseFlags(app, argc, argv);

  return reportingErrors([&] {
    settleDevices(options.row);
    const std::vector<uint64_t> sizes = sizesOf(options);
    uint64_t wrongAsFollower = 0;
    uint64_t wrongAsLeader = 0;
    runTwoSides(
        options.meeting, [&](tensorpipe::Pipe& pipe) { wrongAsFollower = followRows(pipe); },
        [&](tensorpipe::Pipe& pipe) { wrongAsLeader = lead(pipe, options, sizes); });
    const uint64_t wrong = std::max(wrongAsFollower, wrongAsLeader);
    if (wrong > 0) fail(wrong, " bytes arrived wrong");
    return 0;
  });
}
