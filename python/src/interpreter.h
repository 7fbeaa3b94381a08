// The interpreter, as the binding uses it. The GIL guards all of the binding's state, and no thread
// of the library ever takes it.
#pragma once

#include <pybind11/pybind11.h>

#include <chrono>
#include <string>
#include <string_view>

#include <tensorpipe/common/error.h>
#include <tensorpipe/common/text.h>

namespace tensorpipe::python {

namespace py = pybind11;

// Takes over the result of a call of the C API, and throws if that failed.
inline py::object own(PyObject* object) {
  if (object == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(object);
}

inline py::object hold(py::handle object) {
  return py::reinterpret_borrow<py::object>(object);
}

// These two are for statics: what they return is never freed.
py::handle imported(const char* module, const char* name);
py::handle interned(const char* text);

// One of the classes in tensorpipe/_errors.py.
py::handle errorClass(const char* name);

[[noreturn]] void raise(py::handle type, const std::string& text);
// The Python counterpart of an error of the library.
py::object exceptionFor(const Error& error);
[[noreturn]] void raise(const Error& error);
[[noreturn]] void raiseMalformed(const char* what);

// An error about one place in a nest. Containers add their step to it as it unwinds.
struct Misplaced {
  py::handle type;
  std::string reason;
  std::string place;

  [[noreturn]] void raise(const char* root) const;
};

// Runs `visit`. If that throws Misplaced, puts step() in front of its place.
template <class Visit, class Step>
void within(Visit visit, Step step) {
  try {
    visit();
  } catch (Misplaced& misplaced) {
    misplaced.place.insert(0, step());
    throw;
  }
}

std::string itemStep(py::handle key);
std::string indexStep(size_t index);
std::string fieldStep(py::handle name);
std::string typeName(py::handle object);

void retakeGil(PyThreadState* state);

// `function` must not throw.
template <class Function>
void withoutGil(Function function) {
  PyThreadState* state = PyEval_SaveThread();
  function();
  retakeGil(state);
}

// From now on, a wait on any other thread raises SystemExit, which ends that thread quietly.
void beginExit();
// Runs signal handlers, and throws what they raise.
void checkInterrupts();

// When a wait gives up.
class Deadline {
 public:
  // Seconds, or None.
  explicit Deadline(py::handle timeout);
  explicit Deadline(std::chrono::nanoseconds timeout) : at_(Clock::now() + timeout) {}

  bool passed() const { return at_ != Clock::time_point::max() && Clock::now() >= at_; }
  // The time left, or `longest` if that is less.
  std::chrono::nanoseconds slice(std::chrono::nanoseconds longest) const;

 private:
  using Clock = std::chrono::steady_clock;

  Clock::time_point at_ = Clock::time_point::max();
};

}  // namespace tensorpipe::python
