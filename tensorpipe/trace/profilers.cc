#include <tensorpipe/trace/profilers.h>

#include <dlfcn.h>

#include <cstdlib>

#if TP_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#endif

namespace tensorpipe::trace {

void Profilers::find() {
#if TP_HAS_NVTX
  nvtx_ = secure_getenv("NVTX_INJECTION64_PATH") != nullptr;
#endif
  findRoctx();
}

// ROCTX being loaded is no sign of a profiler: PyTorch's ROCm build always links it.
void Profilers::findRoctx() {
  struct Tool {
    const char* variable;
    const char* library;
  };
  // rocprofv3, then the rocprof of earlier releases.
  for (const Tool& tool : {Tool{"ROCP_TOOL_LIBRARIES", "librocprofiler-sdk-roctx.so"},
                           Tool{"HSA_TOOLS_LIB", "libroctx64.so"}}) {
    if (secure_getenv(tool.variable) == nullptr) continue;
    void* library = dlopen(tool.library, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) continue;
    roctxStop_ = reinterpret_cast<decltype(roctxStop_)>(dlsym(library, "roctxRangeStop"));
    if (roctxStop_ == nullptr) continue;
    roctxStart_ = reinterpret_cast<decltype(roctxStart_)>(dlsym(library, "roctxRangeStartA"));
    return;
  }
}

Range Profilers::open(Direction direction) const {
  const char* name = direction == Direction::kSend ? "tensorpipe send" : "tensorpipe receive";
  Range range;
#if TP_HAS_NVTX
  if (nvtx_) range.nvtx = nvtxRangeStartA(name);
#endif
  if (roctxStart_ != nullptr) range.roctx = roctxStart_(name);
  return range;
}

void Profilers::close(Range range) const {
#if TP_HAS_NVTX
  if (nvtx_) nvtxRangeEnd(range.nvtx);
#endif
  if (roctxStart_ != nullptr) roctxStop_(range.roctx);
}

}  // namespace tensorpipe::trace
