#include "interpreter.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>

#include <tensorpipe/core/error.h>

namespace tensorpipe::python {
namespace {

PyThreadState* exitingThread = nullptr;

py::object decoded(const std::string& text) {
  return own(PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

py::handle classOf(const Error& error) {
  if (error.isOfType<EOFError>()) return PyExc_EOFError;
  if (error.isOfType<PeerLostError>()) return PyExc_ConnectionResetError;
  if (error.isOfType<LogicError>()) return PyExc_ValueError;
  if (error.isOfType<AuthenticationError>()) return errorClass("AuthenticationError");
  if (error.isOfType<ProtocolError>()) return errorClass("ProtocolError");
  if (error.isOfType<PipeClosedError>() || error.isOfType<ListenerClosedError>() ||
      error.isOfType<ContextClosedError>() || error.isOfType<CancelledError>()) {
    return errorClass("ClosedError");
  }
  if (const auto refused = error.castToType<SystemError>()) {
    if (refused->errorCode() == ECONNREFUSED) return PyExc_ConnectionRefusedError;
  }
  return PyExc_ConnectionError;
}

}  // namespace

py::handle imported(const char* module, const char* name) {
  return py::object(py::module_::import(module).attr(name)).release();
}

py::handle interned(const char* text) {
  return own(PyUnicode_InternFromString(text)).release();
}

py::handle errorClass(const char* name) {
  return py::module_::import("tensorpipe._errors").attr(name).ptr();
}

void raise(py::handle type, const std::string& text) {
  PyErr_SetObject(type.ptr(), decoded(text).ptr());
  throw py::error_already_set();
}

py::object exceptionFor(const Error& error) {
  return classOf(error)(decoded(error.what()));
}

void raise(const Error& error) {
  checkInterrupts();
  raise(classOf(error), error.what());
}

void raiseMalformed(const char* what) {
  raise(errorClass("ProtocolError"), concat("the peer sent a malformed message: ", what));
}

void Misplaced::raise(const char* root) const {
  constexpr size_t kLongestPlace = 400;
  const bool cut = place.size() > kLongestPlace;
  python::raise(type, concat(root, place.substr(0, kLongestPlace), cut ? "..." : "", ": ", reason));
}

std::string itemStep(py::handle key) {
  return concat("[", std::string(py::repr(key)), "]");
}

std::string indexStep(size_t index) {
  return concat("[", index, "]");
}

std::string fieldStep(py::handle name) {
  return concat(".", printable(name.cast<std::string>()));
}

std::string typeName(py::handle object) {
  return Py_TYPE(object.ptr())->tp_name;
}

void retakeGil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    // The interpreter has finalised and ends this daemon thread by unwinding it, which would free
    // Python objects without the GIL. The process is about to exit.
    for (;;) pause();
  }
}

void beginExit() {
  exitingThread = PyThreadState_Get();
}

void checkInterrupts() {
  if (exitingThread != nullptr && exitingThread != PyThreadState_Get()) {
    PyErr_SetNone(PyExc_SystemExit);
    throw py::error_already_set();
  }
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

Deadline::Deadline(py::handle timeout) {
  if (timeout.is_none()) return;
  const double seconds = PyFloat_AsDouble(timeout.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    raise(PyExc_TypeError, concat("timeout must be seconds or None, not ", typeName(timeout)));
  }
  if (std::isnan(seconds)) raise(PyExc_ValueError, "timeout must not be NaN");
  constexpr double kAsGoodAsForever = 1e9;
  if (seconds >= kAsGoodAsForever) return;
  const std::chrono::duration<double> left(std::max(seconds, 0.0));
  at_ = Clock::now() + std::chrono::duration_cast<Clock::duration>(left);
}

std::chrono::nanoseconds Deadline::slice(std::chrono::nanoseconds longest) const {
  if (at_ == Clock::time_point::max()) return longest;
  return std::clamp<std::chrono::nanoseconds>(at_ - Clock::now(), {}, longest);
}

}  // namespace tensorpipe::python
