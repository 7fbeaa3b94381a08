#include <tensorpipe/os/library.h>

#include <dlfcn.h>

#include <tensorpipe/common/errors.h>

namespace tensorpipe::os {
namespace {

Error loaderError(const char* name) {
  const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe): its state is per thread.
  return describe<RouteError>("cannot load ", name, ": ", cause != nullptr ? cause : "not found");
}

}  // namespace

Error Library::open(const char* name, Library& library) {
  library.handle_.reset(dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE));
  return library ? Error() : loaderError(name);
}

Error Library::findAddress(const char* symbol, void*& address) const {
  address = handle_ ? dlsym(handle_.get(), symbol) : nullptr;
  return address != nullptr ? Error() : loaderError(symbol);
}

void Library::Close::operator()(void* handle) const {
  dlclose(handle);
}

}  // namespace tensorpipe::os
