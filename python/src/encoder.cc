#include "encoder.h"

#include <tensorpipe/common/limits.h>

#include "tuning.h"

namespace tensorpipe::python {
namespace {

std::string_view bytesOf(py::handle bytes) {
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

// The (name, field names) of a registered class's instance, or null.
py::handle recordOf(py::handle object) {
  static py::handle records;
  if (!records) records = imported("tensorpipe._nest", "RECORDS");
  if (PyDict_GET_SIZE(records.ptr()) == 0) return {};
  return PyDict_GetItem(records.ptr(), py::type::handle_of(object).ptr());
}

class Encoder {
 public:
  // Thrown past every container, as the nest may contain itself.
  struct TooDeep {};

  explicit Encoder(const std::function<bool()>& mayPickle) : mayPickle_(mayPickle) {}

  void write(py::handle object) {
    // Shared containers are written each time, so a small nest can spell out a vast one.
    if (out_.bytes().size() > Limits().metadataBytes) {
      raise(PyExc_ValueError, concat("the plain values of a message are limited to ",
                                     Limits().metadataBytes, " bytes: send them as an array"));
    }
    if (writePlain(object)) return;
    if (++depth_ > tuning::kDeepestNest) throw TooDeep{};
    if (!writeContainer(object)) writeOther(object);
    depth_--;
  }

  void writePickle(py::handle object) {
    const size_t before = encoded_.leaves.size();
    if (!pickler_)
      pickler_ = nestHelper("Pickler")(
          py::cpp_function([this](py::handle candidate) { return claim(candidate); }));
    py::object pickled;
    try {
      pickled = pickler_.attr("dump_next")(object);
    } catch (py::error_already_set& error) {
      if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
      throw Misplaced{PyExc_TypeError,
                      concat("an object of type ", typeName(object),
                             " cannot be pickled: ", std::string(py::str(error.value())))};
    }
    out_.code(Code::kPickle);
    out_.count(encoded_.leaves.size() - before);
    writeRun(pickled, bytesOf(pickled));
  }

  Encoded finish() {
    encoded_.nest = std::move(out_.bytes());
    return std::move(encoded_);
  }

 private:
  // The number of a tensor inside a pickle, or None for any other object.
  py::object claim(py::handle candidate) {
    try {
      if (addLeaf(candidate)) return py::int_(claimed_++);
    } catch (const Misplaced&) {
      // It is left to pickle.
    }
    return py::none();
  }

  bool writePlain(py::handle object) {
    PyObject* value = object.ptr();
    if (PyUnicode_CheckExact(value)) {
      out_.code(Code::kStr);
      writeText(object);
    } else if (PyLong_CheckExact(value)) {
      writeInt(object);
    } else if (value == Py_None) {
      out_.code(Code::kNone);
    } else if (PyBool_Check(value)) {
      out_.code(value == Py_True ? Code::kTrue : Code::kFalse);
    } else if (PyFloat_CheckExact(value)) {
      out_.code(Code::kFloat);
      out_.real(PyFloat_AS_DOUBLE(value));
    } else if (PyBytes_CheckExact(value)) {
      out_.code(Code::kBytes);
      writeRun(object, bytesOf(object));
    } else if (PyByteArray_CheckExact(value)) {
      out_.code(Code::kByteArray);
      // A view stops it from being resized while it is sent.
      const py::object view = own(PyMemoryView_FromObject(value));
      writeRun(view, {PyByteArray_AS_STRING(value), py::len(object)});
    } else if (PyComplex_CheckExact(value)) {
      out_.code(Code::kComplex);
      out_.real(PyComplex_RealAsDouble(value));
      out_.real(PyComplex_ImagAsDouble(value));
    } else {
      return false;
    }
    return true;
  }

  void writeInt(py::handle number) {
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
    if (overflow == 0) {
      out_.code(Code::kInt);
      out_.integer(value);
      return;
    }
    const size_t length = number.attr("bit_length")().cast<size_t>() / 8 + 1;
    out_.code(Code::kBigInt);
    out_.text(bytesOf(number.attr("to_bytes")(length, "little", py::arg("signed") = true)));
  }

  void writeText(py::handle text) {
    Py_ssize_t length = 0;
    if (const char* utf8 = PyUnicode_AsUTF8AndSize(text.ptr(), &length)) {
      return writeRun(text, {utf8, static_cast<size_t>(length)});
    }
    PyErr_Clear();
    const py::object bytes = own(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
    writeRun(bytes, bytesOf(bytes));
  }

  void writeRun(py::handle owner, std::string_view bytes) {
    // Many short runs must not fill the nest either.
    constexpr size_t kShortestBlob = 256;
    const bool crowded = out_.bytes().size() > Limits().metadataBytes / 2;
    if (bytes.size() < (crowded ? kShortestBlob : tuning::kSmallestBlob)) {
      out_.count(2 * bytes.size());
      out_.raw(bytes);
    } else {
      out_.count(2 * encoded_.blobs.size() + 1);
      encoded_.blobs.push_back({hold(owner), bytes});
    }
  }

  bool writeContainer(py::handle object) {
    PyObject* value = object.ptr();
    if (PyList_CheckExact(value)) {
      writeItems(Code::kList, own(PyList_AsTuple(value)));
    } else if (PyTuple_CheckExact(value)) {
      writeItems(Code::kTuple, object);
    } else if (PyDict_CheckExact(value)) {
      writePairs(Code::kDict, own(PyDict_Copy(value)));
    } else if (PyODict_CheckExact(value)) {
      // An OrderedDict keeps its order apart from the dict's.
      writePairs(Code::kOrderedDict, py::dict(object.attr("items")()));
      const py::object metadata = py::getattr(object, "_metadata", py::handle());
      out_.byte(metadata ? 1 : 0);
      if (metadata) within([&] { write(metadata); }, [] { return "._metadata"; });
    } else {
      return false;
    }
    return true;
  }

  // These two are given snapshots: describing a tensor lets other threads run.
  void writeItems(Code code, py::handle tuple) {
    const Py_ssize_t count = PyTuple_GET_SIZE(tuple.ptr());
    out_.code(code);
    out_.count(count);
    Py_ssize_t i = 0;
    within(
        [&] {
          for (; i < count; i++) write(PyTuple_GET_ITEM(tuple.ptr(), i));
        },
        [&] { return indexStep(i); });
  }

  void writePairs(Code code, py::handle dict) {
    out_.code(code);
    out_.count(PyDict_GET_SIZE(dict.ptr()));
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    within(
        [&] {
          for (Py_ssize_t at = 0; PyDict_Next(dict.ptr(), &at, &key, &value) != 0;) {
            write(key);
            write(value);
          }
        },
        [&] { return itemStep(key); });
  }

  void writeOther(py::handle object) {
    if (const py::handle record = recordOf(object)) return writeRecord(object, hold(record));
    if (PyTuple_Check(object.ptr()) && typeName(object) == "torch.Size") {
      return writeItems(Code::kSize, object);
    }
    try {
      writeArray(object);
    } catch (const Misplaced& refusal) {
      if (!refusal.type.is(py::handle(PyExc_TypeError)) || !mayPickle_()) throw;
      writePickle(object);
    }
  }

  void writeRecord(py::handle object, const py::tuple& record) {
    const py::tuple fields = record[1];
    out_.code(Code::kRecord);
    writeText(record[0]);
    out_.count(fields.size());
    for (const py::handle field : fields) {
      writeText(field);
      within([&] { write(py::getattr(object, field)); }, [&] { return fieldStep(field); });
    }
  }

  void writeArray(py::handle object) {
    if (PyMemoryView_Check(object.ptr())) {
      addLeaf(Framework::of(Kind::kNumpy).adapter().attr("from_buffer")(object));
      return out_.code(Code::kMemoryView);
    }
    if (PyObject_CheckBuffer(object.ptr()) != 0 && isScalar(object)) return writeScalar(object);
    if (addLeaf(object)) return out_.code(Code::kTensor);
    throw Misplaced{PyExc_TypeError, py::str(nestHelper("refusal")(object))};
  }

  static bool isScalar(py::handle object) {
    static py::handle generic;
    if (!generic) {
      if (PyDict_GetItemString(PyImport_GetModuleDict(), "numpy") == nullptr) return false;
      generic = imported("numpy", "generic");
    }
    return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(generic.ptr())) != 0;
  }

  void writeScalar(py::handle scalar) {
    const Tensor array = Framework::of(Kind::kNumpy).describe(scalar.attr("__array__")());
    out_.code(Code::kScalar);
    out_.text(array.dtype->name);
    out_.text({array.data, static_cast<size_t>(array.layout.itemSize)});
  }

  bool addLeaf(py::handle object) {
    Tensor tensor;
    if (const Blocks* blocks = Blocks::from(object)) {
      tensor = blocks->describe();
    } else if (Framework* framework = Framework::of(object)) {
      tensor = framework->describe(object);
    } else {
      return false;
    }
    if (tensor.layout.shape.size() > tuning::kMostDimensions) {
      throw Misplaced{PyExc_ValueError,
                      concat("a tensor is limited to ", tuning::kMostDimensions, " dimensions")};
    }
    if (encoded_.leaves.size() == Limits().tensorsPerMessage) {
      raise(PyExc_ValueError,
            concat("a message is limited to ", Limits().tensorsPerMessage, " tensors"));
    }
    encoded_.leaves.push_back({hold(object), std::move(tensor)});
    return true;
  }

  const std::function<bool()>& mayPickle_;
  Writer out_;
  Encoded encoded_;
  int depth_ = 0;
  py::object pickler_;
  size_t claimed_ = 0;
};

}  // namespace

Encoded encode(py::handle nest, const std::function<bool()>& mayPickle) {
  try {
    try {
      Encoder encoder(mayPickle);
      encoder.write(nest);
      return encoder.finish();
    } catch (const Encoder::TooDeep&) {
      if (!mayPickle()) {
        raise(PyExc_ValueError, concat("the message contains itself, or is nested deeper than ",
                                       tuning::kDeepestNest, " levels"));
      }
      Encoder encoder(mayPickle);
      encoder.writePickle(nest);
      return encoder.finish();
    }
  } catch (const Misplaced& misplaced) {
    misplaced.raise("cannot send message");
  }
}

}  // namespace tensorpipe::python
