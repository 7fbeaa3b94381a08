#pragma once

#include <memory>

#include <tensorpipe/common/error.h>

namespace tensorpipe::os {

// A shared library that is loaded at run time, so that one binary runs with and without it. Its
// code stays mapped after the last owner has gone, since drivers leave threads and exit handlers.
class TP_VISIBLE Library {
 public:
  // `name` is a soname, such as "libibverbs.so.1". The error holds the loader's own words.
  static Error open(const char* name, Library& library);

  explicit operator bool() const { return handle_ != nullptr; }

  // Sets `function` to the symbol, or to null with an error that names it.
  template <class Function>
  Error find(const char* symbol, Function*& function) const {
    void* address = nullptr;
    Error error = findAddress(symbol, address);
    function = reinterpret_cast<Function*>(address);
    return error;
  }

 private:
  struct Close {
    void operator()(void* handle) const;
  };

  Error findAddress(const char* symbol, void*& address) const;

  std::unique_ptr<void, Close> handle_;
};

}  // namespace tensorpipe::os
