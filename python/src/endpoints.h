// What tensorpipe.Pipe and tensorpipe.Listener are built on.
#pragma once

#include <deque>

#include <tensorpipe/core/listener.h>

#include "inbox.h"
#include "send.h"

namespace tensorpipe::python {

// A pipe of the library on its way to becoming an Endpoint.
struct Connection {
  std::shared_ptr<Pipe> pipe;
};

// Ends this process's context at exit.
void shutDown();

// Waits until the pipe is established.
Connection dial(const std::string& url, py::handle timeout);

class Endpoint {
 public:
  // Sends the greeting.
  Endpoint(Connection& connection, bool allowPickle);

  std::shared_ptr<Send> startSend(py::handle nest, int64_t tag, bool copy, py::handle allowPickle);
  std::shared_ptr<Receive> startRecv(py::handle into, py::handle device, int64_t tag,
                                     py::handle allowPickle);
  std::shared_ptr<Receive> start(Receive::Aim aim, int64_t tag);

  PipeInfo info() const;
  void close();
  bool closed() const { return closed_; }

 private:
  bool peerAllowsPickle();
  void check(int64_t tag) const;

  // The inbox owns the pipe.
  Pipe& pipe_;
  const std::shared_ptr<Inbox> inbox_;
  const bool allowPickle_;
  bool closed_ = false;
};

class Acceptor final : public Source {
 public:
  Acceptor(const std::string& url, bool withoutKey);
  ~Acceptor() override { step_.reset(); }

  std::string url() const { return listener_->url(); }
  // It gives a Connection or, unless it `takes`, None when one is there.
  std::shared_ptr<Request> startAccept(bool takes);
  void close();

 private:
  class Accept;

  void makeProgress() override;

  std::shared_ptr<Listener> listener_;
  std::shared_ptr<Pipe> incoming_;
  // Accepted by the library, but by no caller yet.
  std::deque<std::shared_ptr<Pipe>> pipes_;
  std::deque<std::shared_ptr<Accept>> waiting_;
  Error end_;
};

}  // namespace tensorpipe::python
