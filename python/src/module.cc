// The extension module tensorpipe._core. tensorpipe/_core.pyi has its types.
#include <pybind11/stl.h>

#include <tensorpipe/share/memory.h>
#include <tensorpipe/trace/recording.h>
#include <tensorpipe/transport/uv/utility.h>

#include "endpoints.h"
#include "pool.h"
#include "spill.h"

namespace tensorpipe::python {
namespace {

using namespace py::literals;

constexpr const char* kSendDoc = R"(Send a nest of plain values and tensors.

When this returns, the tensors may be changed. With ``copy=False``, those from
:func:`tensorpipe.empty` are lent instead, and the result is their :class:`Lease`.

Raises TypeError, with its place in the nest, for an object that cannot be sent. After a
TimeoutError or Ctrl-C, the exception's ``pending`` is None if the message was withdrawn, or else
the Future of the send, which goes on.)";

constexpr const char* kRecvDoc = R"(Receive the next message with this tag.

``into`` is a nest of tensors to fill in place; if it does not match, MismatchError is raised and
the message stays. ``device`` is where new tensors go; by default a GPU tensor arrives on the
current GPU.

Raises EOFError after the peer has closed the pipe, and ConnectionError if it died. After a
TimeoutError or Ctrl-C the message stays. If ``into`` was being filled, the exception's ``pending``
is a Future that is done when that is over.)";

constexpr const char* kPeekDoc = R"(Return the next message with a TensorInfo for each tensor.

The message stays. A pickled object is shown as ``...``.)";

void raiseIf(const Error& error, py::handle type) {
  if (error) raise(type, error.what());
}

py::dict toDict(const PipeInfo& info) {
  py::dict routes;
  for (const PipeInfo::Route& route : info.routes) {
    routes[py::str(route.name)] =
        py::dict("buffers_sent"_a = route.sent.buffers, "bytes_sent"_a = route.sent.bytes,
                 "buffers_received"_a = route.received.buffers,
                 "bytes_received"_a = route.received.bytes, "passed_over"_a = route.passedOver);
  }
  return py::dict("remote_name"_a = printable(info.remoteName), "state"_a = info.state,
                  "transport"_a = info.transport,
                  "passed_over_transports"_a = info.passedOverTransports, "routes"_a = routes,
                  "messages_sent"_a = info.messagesSent,
                  "messages_received"_a = info.messagesReceived, "counters"_a = info.counters,
                  "pending"_a = info.pending, "text"_a = info.toString());
}

void bindRequests(py::module_& module) {
  py::class_<Doorbell, std::shared_ptr<Doorbell>>(module, "Doorbell", py::module_local())
      .def(py::init())
      .def("fileno", &Doorbell::fileno)
      .def("announce", &Doorbell::announce)
      .def("answer", &Doorbell::answer);

  py::class_<Request, std::shared_ptr<Request>>(module, "Request", py::module_local())
      .def("poll", &Request::poll)
      .def("wait",
           [](Request& request, py::handle timeout) { return request.wait(Deadline(timeout)); })
      .def("notify", &Request::notify)
      .def("demand", &Request::demand)
      .def("take",
           [](Request& request) {
             const py::object result = request.take();
             return result ? result : hold(Py_NotImplemented);
           })
      .def("finish", [](Request& request, py::handle timeout,
                        const char* awaited) { return request.finish(Deadline(timeout), awaited); })
      .def("cancel", &Request::cancel)
      .def("abandon", &Request::abandon);

  module.def("wait_for_any",
             [](const std::vector<std::shared_ptr<Request>>& requests, py::handle timeout) {
               return waitForAny(requests, Deadline(timeout));
             });
}

void bindLease(py::module_& module) {
  using share::Lease;
  static constexpr auto kEndOf = [](const Lease& lease) -> std::shared_ptr<Request> {
    return makeSource<LeaseEnd>(lease);
  };
  const auto wait = [](const Lease& lease, py::handle timeout) {
    kEndOf(lease)->finish(Deadline(timeout), "the receiver to let go");
  };
  py::class_<Lease>(
      module, "Lease", py::module_local(),
      "What ``send(copy=False)`` lent. It is done when the receiver has let go, or died.")
      .def_property_readonly("tensors", &Lease::tensors,
                             "How many were lent; the rest were copied.")
      .def("done", &Lease::done, "Whether the tensors are ours again.")
      .def("wait", wait, "timeout"_a = py::none(), "Wait until done, or raise TimeoutError.")
      .def("result", wait, "timeout"_a = py::none(), "The same as wait, by a Future's name.")
      .def(
          "future", [](const Lease& lease) { return futuresHelper("Future")(kEndOf(lease)); },
          "A Future that is done when this is.")
      .def("__await__", [](const Lease& lease) {
        return futuresHelper("outcome")(kEndOf(lease)).attr("__await__")();
      });
}

void bindEndpoints(py::module_& module) {
  using Started = std::shared_ptr<Request>;
  using Aim = Receive::Aim;

  const py::class_<Connection> connection(module, "Connection", py::module_local());
  module.def("dial", &dial);
  module.def("shut_down", &shutDown);
  module.def("host_address", [](const std::string& interface) {
    const auto [error, address] = interface.empty() ? transport::uv::lookupAddrForHostname()
                                                    : transport::uv::lookupAddrForIface(interface);
    raiseIf(error, PyExc_OSError);
    return address;
  });

  py::class_<Acceptor, std::shared_ptr<Acceptor>>(module, "Acceptor", py::module_local())
      .def(py::init([](const std::string& url, bool withoutKey) {
        return makeSource<Acceptor>(url, withoutKey);
      }))
      .def("url", &Acceptor::url)
      .def("start_accept", &Acceptor::startAccept)
      .def("close", &Acceptor::close);

  py::class_<Endpoint>(module, "Endpoint", py::module_local())
      .def(py::init<Connection&, bool>())
      .def(
          "send",
          [](Endpoint& pipe, py::handle nest, py::handle timeout, int64_t tag, bool copy,
             py::handle allowPickle) {
            const Deadline deadline(timeout);
            return pipe.startSend(nest, tag, copy, allowPickle)
                ->finish(deadline, "the peer to read");
          },
          "obj"_a, "timeout"_a = py::none(), py::kw_only(), "tag"_a = 0, "copy"_a = true,
          "allow_pickle"_a = py::none(), kSendDoc)
      .def(
          "recv",
          [](Endpoint& pipe, py::handle timeout, py::handle into, py::handle device, int64_t tag,
             py::handle allowPickle) {
            const Deadline deadline(timeout);
            return pipe.startRecv(into, device, tag, allowPickle)->finish(deadline, "a message");
          },
          "timeout"_a = py::none(), py::kw_only(), "into"_a = py::none(), "device"_a = py::none(),
          "tag"_a = 0, "allow_pickle"_a = py::none(), kRecvDoc)
      .def(
          "peek",
          [](Endpoint& pipe, py::handle timeout, int64_t tag) {
            const Deadline deadline(timeout);
            return pipe.start(Aim::kPeek, tag)->finish(deadline, "a message");
          },
          "timeout"_a = py::none(), py::kw_only(), "tag"_a = 0, kPeekDoc)
      .def("close", &Endpoint::close,
           "Close the pipe. Completed sends are still delivered; pending calls raise ClosedError.")
      .def_property_readonly("closed", &Endpoint::closed, "Whether this side has closed the pipe.")
      .def("_start_send",
           [](Endpoint& pipe, py::handle nest, int64_t tag, bool copy, py::handle allowPickle)
               -> Started { return pipe.startSend(nest, tag, copy, allowPickle); })
      .def("_start_recv",
           [](Endpoint& pipe, py::handle into, py::handle device, int64_t tag,
              py::handle allowPickle) -> Started {
             return pipe.startRecv(into, device, tag, allowPickle);
           })
      .def("_start_notice",
           [](Endpoint& pipe, int64_t tag) -> Started { return pipe.start(Aim::kNotice, tag); })
      .def("_info", [](const Endpoint& pipe) { return toDict(pipe.info()); });
}

Memory allocateShareable(size_t size, py::handle where) {
  const Place place = Place::of(where);
  share::Memory block;
  Error error;
  withoutGil([&] { error = share::Memory::allocate(size, place.device(), block); });
  raiseIf(error, error.isOfType<LogicError>() ? PyExc_ValueError : PyExc_MemoryError);
  return {{std::make_shared<share::Memory>(block), block.data()}, size, place};
}

void bindMemory(py::module_& module) {
  py::class_<Memory>(module, "Memory", py::module_local(), py::buffer_protocol())
      .def_buffer([](Memory& memory) {
        if (memory.place.onGpu()) throw py::buffer_error("the memory is on a GPU");
        return py::buffer_info(static_cast<uint8_t*>(memory.data.get()),
                               static_cast<py::ssize_t>(memory.size));
      })
      .def_readonly("size", &Memory::size)
      .def_property_readonly(
          "address",
          [](const Memory& memory) { return reinterpret_cast<uintptr_t>(memory.data.get()); })
      .def_property_readonly("place", [](const Memory& memory) { return memory.place.toPython(); })
      .def("capsule", [](const Memory& memory, uint8_t code, int64_t itemSize, py::handle shape) {
        Layout layout{.shape = toNumbers(shape), .itemSize = itemSize};
        layout.makeRowMajor();
        return memory.capsule(layout, {code, static_cast<uint8_t>(8 * itemSize), 1});
      });

  module.def("empty", [](int kind, py::handle dtype, py::handle shape, py::handle place) {
    Framework& framework = Framework::of(static_cast<Kind>(kind));
    const auto type = framework.dtypeOf(dtype);
    Layout layout{.shape = toNumbers(shape), .itemSize = type->itemSize};
    if (!layout.sane()) raise(PyExc_ValueError, "the shape is negative or too large");
    layout.makeRowMajor();
    return framework.wrap(allocateShareable(std::max<int64_t>(layout.bytes(), 1), place), *type,
                          layout);
  });

  module.def("inspect_capsule", [](py::handle capsule) {
    auto* managed = static_cast<dlpack::Managed*>(PyCapsule_GetPointer(capsule.ptr(), "dltensor"));
    if (managed == nullptr) throw py::error_already_set();
    const dlpack::Tensor& tensor = managed->tensor;
    Layout layout{.shape = {tensor.shape, tensor.shape + tensor.dimensions}};
    if (tensor.strides != nullptr)
      layout.strides.assign(tensor.strides, tensor.strides + tensor.dimensions);
    const Place place{tensor.device.type, tensor.device.index};
    return py::make_tuple(reinterpret_cast<uintptr_t>(tensor.data) + tensor.offset,
                          layout.strides.empty() || layout.rowMajor(), place.toPython());
  });

  py::class_<Blocks>(module, "Blocks", py::module_local(), py::buffer_protocol(),
                     "Some rows of one tensor. See :func:`tensorpipe.blocks`.")
      .def(py::init<py::handle, py::handle>())
      .def_buffer([](Blocks& blocks) {
        return py::buffer_info(const_cast<int64_t*>(blocks.indices().data()),
                               static_cast<py::ssize_t>(blocks.indices().size()));
      })
      .def_property_readonly("tensor", &Blocks::tensor, "The whole tensor.")
      .def("__len__", [](const Blocks& blocks) { return blocks.indices().size(); });

  module.def("set_pool_limit", &pool::setLimit);
  module.def("set_spill_limit", [](size_t bytes) { Spill::limit() = bytes; });
  module.def("tend_spill", [] { return Spill::get().tend(); });
  module.def("trim", [] {
    const size_t limit = pool::limit();
    pool::setLimit(0);
    pool::setLimit(limit);
    withoutGil(&share::trim);
  });
  module.def("memory_usage", [] {
    const share::Usage usage = share::usage();
    return py::make_tuple(pool::spareBytes(), pool::limit(), Spill::get().bytes(), Spill::limit(),
                          usage.usedBytes, usage.spareBytes);
  });
}

void bindTracing(py::module_& module) {
  py::class_<trace::Recording>(module, "Recording", py::module_local())
      .def(py::init())
      .def("start",
           [](trace::Recording& recording, const std::string& path) {
             raiseIf(recording.start(path), PyExc_OSError);
             return py::bytes(recording.path());
           })
      .def("stop", [](trace::Recording& recording) { raiseIf(recording.stop(), PyExc_OSError); });
}

}  // namespace
}  // namespace tensorpipe::python

PYBIND11_MODULE(_core, module) {
  using namespace tensorpipe::python;
  module.attr("__version__") = TP_VERSION;
  bindRequests(module);
  bindLease(module);
  bindEndpoints(module);
  bindMemory(module);
  bindTracing(module);
}
