#include <benchmarks/sendrecv_perf/report.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <sstream>

#include <nlohmann/json.hpp>

namespace tensorpipe::tools {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array<std::pair<const char*, double>, 4> kPercentiles = {
    {{"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"max", 1}}};

double latencyMicroseconds(const RowResult& result, double share) {
  const double rank = std::ceil(share * static_cast<double>(result.latencies.size()));
  return result.latencies[static_cast<size_t>(rank) - 1] * 1e6;
}

// In duplex mode, of both directions together.
double gigabytesPerSecond(const Row& row, const RowResult& result) {
  const uint64_t bytes = row.bytes * row.tensors * (row.mode == "duplex" ? 2 : 1);
  return static_cast<double>(bytes) / result.seconds / 1e9;
}

class Table final : public Report {
 public:
  Table(const Row& settings, const PipeInfo& info, bool withPipeReport)
      : checked_(settings.checks > 0), withPipeReport_(withPipeReport) {
    std::printf("# TensorPipe %s: %s, %s, %s to %s (%s memory), over %s\n#\n", TENSORPIPE_VERSION,
                settings.mode.c_str(), settings.interface.c_str(), settings.source.c_str(),
                settings.target.c_str(), settings.memory.c_str(), info.transport.c_str());
    std::printf("# %10s %8s %8s %11s %9s", "size(B)", settings.payloads ? "payloads" : "tensors",
                "iters", "time(us)", "bw(GB/s)");
    if (settings.mode == "echo") {
      for (const auto& [name, share] : kPercentiles) std::printf(" %6s(us)", name);
    }
    std::printf(" %7s  %s\n", "#wrong", "route");
  }

  void add(const Row& row, const RowResult& result, const std::string& routes) override {
    const double bandwidth = gigabytesPerSecond(row, result);
    bandwidthSum_ += bandwidth;
    ++rows_;
    std::printf("%12" PRIu64 " %8" PRIu64 " %8" PRIu64 " %11.2f %9.3f", row.bytes, row.tensors,
                row.iterations, result.seconds * 1e6, bandwidth);
    if (!result.latencies.empty()) {
      for (const auto& [name, share] : kPercentiles) {
        std::printf(" %10.2f", latencyMicroseconds(result, share));
      }
    }
    std::printf(" %7s  %s\n", checked_ ? std::to_string(result.wrongBytes).c_str() : "N/A",
                routes.c_str());
    std::fflush(stdout);
  }

  void finish(const PipeInfo& info, uint64_t wrongBytes) override {
    if (checked_) {
      std::printf("# Wrong bytes   : %" PRIu64 " %s\n", wrongBytes, wrongBytes ? "FAILED" : "OK");
    }
    std::printf("# Avg bandwidth : %.3f GB/s\n", bandwidthSum_ / rows_);
    if (!withPipeReport_) return;
    std::istringstream lines(info.toString());
    for (std::string line; std::getline(lines, line);) std::printf("# %s\n", line.c_str());
  }

 private:
  bool checked_;
  bool withPipeReport_;
  double bandwidthSum_ = 0;
  int rows_ = 0;
};

class JsonReport final : public Report {
 public:
  explicit JsonReport(const Row& settings)
      : report_{{"version", TENSORPIPE_VERSION},   {"mode", settings.mode},
                {"interface", settings.interface}, {"source", settings.source},
                {"target", settings.target},       {"memory", settings.memory},
                {"payloads", settings.payloads},   {"offset", settings.offset}} {}

  void add(const Row& row, const RowResult& result, const std::string& routes) override {
    Json entry{{"size", row.bytes},
               {"tensors", row.tensors},
               {"iterations", row.iterations},
               {"time_us", result.seconds * 1e6},
               {"gb_per_s", gigabytesPerSecond(row, result)},
               {"wrong", row.checks > 0 ? Json(result.wrongBytes) : Json()},
               {"route", routes}};
    if (!result.latencies.empty()) {
      for (const auto& [name, share] : kPercentiles) {
        entry[name + std::string("_us")] = latencyMicroseconds(result, share);
      }
    }
    report_["rows"].push_back(entry);
  }

  void finish(const PipeInfo& info, uint64_t /*wrongBytes*/) override {
    report_["transport"] = info.transport;
    report_["passed_over_transports"] = info.passedOverTransports;
    for (const PipeInfo::Route& route : info.routes) {
      report_["routes"][route.name] = {{"sent_bytes", route.sent.bytes},
                                       {"received_bytes", route.received.bytes},
                                       {"passed_over", route.passedOver}};
    }
    report_["counters"] = info.counters;
    std::puts(report_.dump(2, ' ', false, Json::error_handler_t::replace).c_str());
  }

 private:
  Json report_;
};

}  // namespace

std::unique_ptr<Report> makeTable(const Row& settings, const PipeInfo& info, bool withPipeReport) {
  return std::make_unique<Table>(settings, info, withPipeReport);
}

std::unique_ptr<Report> makeJsonReport(const Row& settings) {
  return std::make_unique<JsonReport>(settings);
}

}  // namespace tensorpipe::tools
