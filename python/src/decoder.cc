#include "decoder.h"

#include "framework.h"
#include "pool.h"
#include "tuning.h"

namespace tensorpipe::python {
namespace {

// What stands for a child of `guide`, when that is not a container like the message's.
py::handle inherited(py::handle guide) {
  return guide && guide.is_none() ? guide : py::handle();
}

}  // namespace

py::tuple fieldsOf(py::handle object) {
  return nestHelper("fields_of")(py::type::handle_of(object));
}

class Decoder::Level {
 public:
  explicit Level(Decoder& decoder) : depth_(decoder.depth_) {
    if (depth_ > tuning::kDeepestNest) raiseMalformed("it is nested too deeply");
    depth_++;
  }
  ~Level() { depth_--; }

 private:
  int& depth_;
};

py::object Decoder::decode() {
  py::object nest = read();
  if (in_.left() != 0) raiseMalformed("bytes follow its end");
  return nest;
}

py::object Decoder::read() {
  const Level level(*this);
  switch (const Code code = in_.code()) {
    case Code::kTensor:
      return tensors_[nextTensor()];
    case Code::kList:
      return readItems();
    case Code::kTuple:
      return own(PyList_AsTuple(readItems().ptr()));
    case Code::kSize:
      return py::module_::import("torch").attr("Size")(readItems());
    case Code::kDict:
      return readPairs(py::dict());
    case Code::kOrderedDict: {
      py::object dict = readPairs(own(PyODict_New()));
      if (in_.byte() != 0) dict.attr("_metadata") = read();
      return dict;
    }
    case Code::kRecord:
      return readRecord();
    case Code::kScalar:
      return readScalar();
    case Code::kMemoryView: {
      const py::object& array = tensors_[nextTensor()];
      return pickles_ == Pickles::kLeave ? array : own(PyMemoryView_FromObject(array.ptr()));
    }
    case Code::kPickle:
      return readPickle();
    default:
      return readPlain(code);
  }
}

py::object Decoder::readPlain(Code code) {
  switch (code) {
    case Code::kNone:
      return py::none();
    case Code::kFalse:
    case Code::kTrue:
      return py::bool_(code == Code::kTrue);
    case Code::kInt:
      return own(PyLong_FromLongLong(in_.integer()));
    case Code::kBigInt:
      return py::type::of(py::int_())
          .attr("from_bytes")(py::bytes(in_.text()), "little", py::arg("signed") = true);
    case Code::kFloat:
      return own(PyFloat_FromDouble(in_.real()));
    case Code::kComplex: {
      const double real = in_.real();
      return own(PyComplex_FromDoubles(real, in_.real()));
    }
    case Code::kStr:
    case Code::kBytes:
    case Code::kByteArray:
      return readRun(code);
    default:
      raiseMalformed("a value has an unknown code");
  }
}

py::object Decoder::readRun(Code code) {
  const uint64_t head = in_.count();
  std::string_view bytes;
  if (head % 2 == 0) {
    bytes = in_.raw(head / 2);
  } else {
    if (head / 2 != blobsRead_ || blobsRead_ == blobs_.size()) {
      raiseMalformed("it refers to a payload that is not there");
    }
    const py::object& blob = blobs_[blobsRead_++];
    if (blob.is_none() || code == Code::kBytes) return blob;
    bytes = blob.cast<py::bytes>();
  }
  const auto length = static_cast<Py_ssize_t>(bytes.size());
  if (code == Code::kStr) return own(PyUnicode_DecodeUTF8(bytes.data(), length, "surrogatepass"));
  if (code == Code::kBytes) return own(PyBytes_FromStringAndSize(bytes.data(), length));
  return own(PyByteArray_FromStringAndSize(bytes.data(), length));
}

py::list Decoder::readItems() {
  // It grows with what is really there, whatever the count claims.
  py::list list;
  const size_t count = in_.items();
  within(
      [&] {
        for (size_t i = 0; i < count; i++) list.append(read());
      },
      [&] { return indexStep(list.size()); });
  return list;
}

py::object Decoder::readPairs(py::object dict) {
  for (size_t left = in_.items(); left > 0; left--) {
    const py::object key = read();
    within([&] { dict[key] = read(); }, [&] { return itemStep(key); });
  }
  return dict;
}

py::object Decoder::readRecord() {
  const py::object name = readRun(Code::kStr);
  const py::dict fields;
  for (size_t left = in_.items(); left > 0; left--) {
    const py::object field = readRun(Code::kStr);
    within([&] { fields[field] = read(); }, [&] { return fieldStep(field); });
  }
  try {
    return nestHelper("build_record")(name, fields);
  } catch (py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    throw Misplaced{PyExc_TypeError, py::str(error.value())};
  }
}

py::object Decoder::readScalar() {
  Framework& numpy = Framework::of(Kind::kNumpy);
  const auto dtype = numpy.dtypeNamed(std::string(in_.text()));
  const std::string_view bytes = in_.text();
  if (static_cast<int64_t>(bytes.size()) != dtype->itemSize) {
    raiseMalformed("a scalar does not have the size of its dtype");
  }
  const Memory memory{pool::allocate(bytes.size()), bytes.size()};
  std::memcpy(memory.data.get(), bytes.data(), bytes.size());
  return numpy.wrap(memory, *dtype, {.itemSize = dtype->itemSize})[py::tuple()];
}

py::object Decoder::readPickle() {
  py::list tensors;
  for (uint64_t left = in_.count(); left > 0; left--) tensors.append(tensors_[nextTensor()]);
  const py::object bytes = readRun(Code::kBytes);
  if (pickles_ == Pickles::kLeave) return py::ellipsis();
  if (pickles_ == Pickles::kLoad) {
    if (!unpickler_) unpickler_ = nestHelper("Unpickler")();
    return unpickler_.attr("load_next")(bytes, tensors);
  }
  throw Misplaced{PyExc_TypeError,
                  "it is pickled: pass allow_pickle=True if you trust the peer to run code here"};
}

size_t Decoder::nextTensor() {
  if (tensorsRead_ == tensors_.size()) raiseMalformed("it refers to a tensor that is not there");
  return tensorsRead_++;
}

void Decoder::compare(py::handle guide, const Visit& visit) {
  const Level level(*this);
  switch (const Code code = in_.code()) {
    case Code::kTensor:
      return visit(nextTensor(), guide);
    case Code::kList:
    case Code::kTuple:
    case Code::kSize:
      return compareItems(guide, visit);
    case Code::kDict:
      return comparePairs(guide, visit, false);
    case Code::kOrderedDict:
      comparePairs(guide, visit, false);
      if (in_.byte() != 0) compare(py::none(), visit);
      return;
    case Code::kRecord:
      readRun(Code::kStr);
      return comparePairs(guide, visit, true);
    case Code::kScalar:
      in_.text();
      in_.text();
      return;
    case Code::kMemoryView:
      nextTensor();
      return;
    case Code::kPickle:
      readPickle();
      return;
    default:
      readPlain(code);
  }
}

void Decoder::compareItems(py::handle guide, const Visit& visit) {
  const bool alike = guide && (PyList_Check(guide.ptr()) || PyTuple_Check(guide.ptr()));
  const py::tuple items = alike ? py::tuple(hold(guide)) : py::tuple();
  const size_t count = in_.items();
  for (size_t i = 0; i < count; i++) {
    const py::handle item = i < items.size() ? PyTuple_GET_ITEM(items.ptr(), i) : inherited(guide);
    within([&] { compare(item, visit); }, [&] { return indexStep(i); });
  }
}

void Decoder::comparePairs(py::handle guide, const Visit& visit, bool record) {
  for (size_t left = in_.items(); left > 0; left--) {
    const py::object key = record ? readRun(Code::kStr) : read();
    py::object value = hold(inherited(guide));
    if (guide && PyDict_Check(guide.ptr())) {
      value = hold(PyDict_GetItem(guide.ptr(), key.ptr()));
    } else if (guide && record && fieldsOf(guide).contains(key)) {
      value = guide.attr(key);
    }
    within([&] { compare(value, visit); }, [&] { return record ? fieldStep(key) : itemStep(key); });
  }
}

}  // namespace tensorpipe::python
