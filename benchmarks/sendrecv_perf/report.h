#pragma once

#include <memory>

#include <benchmarks/sendrecv_perf/row.h>

namespace tensorpipe::tools {

// Where the results go.
class Report {
 public:
  virtual ~Report() = default;

  // `routes` names those that carried the row's bytes.
  virtual void add(const Row& row, const RowResult& result, const std::string& routes) = 0;
  virtual void finish(const PipeInfo& info, uint64_t wrongBytes) = 0;
};

// `settings` is what all rows have in common.
std::unique_ptr<Report> makeTable(const Row& settings, const PipeInfo& info, bool withPipeReport);
std::unique_ptr<Report> makeJsonReport(const Row& settings);

}  // namespace tensorpipe::tools
