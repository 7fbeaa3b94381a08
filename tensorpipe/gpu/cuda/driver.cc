#include <tensorpipe/gpu/cuda/driver.h>

#include <tensorpipe/common/errors.h>
#include <tensorpipe/os/library.h>

#define TP_STRING_OF(name) #name

namespace tensorpipe::gpu::for_cuda {
namespace {

std::string load(Driver& driver) {
  os::Library library;
  if (Error error = os::Library::open("libcuda.so.1", library)) {
    return "the NVIDIA driver is not installed: " + error.what();
  }
  Error missing;
#define TP_FIND(name) \
  if (Error error = library.find(TP_STRING_OF(name), driver.name)) missing = error;
  TP_CUDA_DRIVER_FUNCTIONS(TP_FIND)
#undef TP_FIND
  library.find("cuCtxRecordEvent", driver.recordContextEvent);

  int version = 0;
  if (driver.cuDriverGetVersion == nullptr || driver.cuDriverGetVersion(&version) != CUDA_SUCCESS) {
    return "libcuda.so.1 is the toolkit's stub: take its folder off LD_LIBRARY_PATH";
  }
  if (version / 1000 < CUDA_VERSION / 1000) {
    return concat("the NVIDIA driver supports CUDA ", version / 1000, ", and this build needs ",
                  CUDA_VERSION / 1000);
  }
  return missing ? "the NVIDIA driver is too old: " + missing.what() : "";
}

}  // namespace

const Driver& Driver::get() {
  static const Driver* const kDriver = [] {
    auto* driver = new Driver;
    driver->problem = load(*driver);
    return driver;
  }();
  return *kDriver;
}

Error Driver::check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return {};
  const char* text = nullptr;
  if (cuGetErrorString(result, &text) != CUDA_SUCCESS) text = "unknown error";
  return describe<RouteError>(call, ": ", text);
}

}  // namespace tensorpipe::gpu::for_cuda
