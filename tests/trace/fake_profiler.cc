// Both an NVTX tool and a ROCTX library, which only write down what they are told.
#include <cstdint>
#include <string>

#if TP_HAS_NVTX
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#endif

namespace {

std::string calls;
uint64_t ranges = 0;

uint64_t start(const char* api, const char* name) {
  calls += std::string(api) + " " + name + " " + std::to_string(++ranges) + "\n";
  return ranges;
}

void stop(const char* api, uint64_t range) {
  calls += std::string(api) + " end " + std::to_string(range) + "\n";
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* profilerCalls() {
  return calls.c_str();
}

uint64_t roctxRangeStartA(const char* name) {
  return start("roctx", name);
}

void roctxRangeStop(uint64_t range) {
  stop("roctx", range);
}

#if TP_HAS_NVTX
// NOLINTNEXTLINE(readability-identifier-naming): NVTX looks for this name.
int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t getTable) {
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(getTable(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &size);
  *table[NVTX_CBID_CORE_RangeStartA] =
      reinterpret_cast<NvtxFunctionPointer>(+[](const char* name) { return start("nvtx", name); });
  *table[NVTX_CBID_CORE_RangeEnd] =
      reinterpret_cast<NvtxFunctionPointer>(+[](uint64_t range) { stop("nvtx", range); });
  return 1;
}
#endif
}
#pragma GCC visibility pop
