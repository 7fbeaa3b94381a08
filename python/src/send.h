#pragma once

#include <optional>

#include <tensorpipe/core/pipe.h>

#include "parcel.h"
#include "request.h"

namespace tensorpipe::python {

// A request that waits for one step of its own.
class Errand : public Source, public Request {
 public:
  Source& source() override { return *this; }

 protected:
  void makeProgress() override;
  virtual void onDone() {}

  Error error_;
};

// It is ready when a lease is done.
class LeaseEnd final : public Errand {
 public:
  explicit LeaseEnd(const share::Lease& lease) { step_ = std::make_shared<Step>(lease); }

  py::object take() override { return py::none(); }
  bool cancel() override { return false; }
  std::shared_ptr<Request> abandon() override;
};

class Send final : public Errand {
 public:
  // `keep` is held until it is done.
  Send(Pipe& pipe, std::shared_ptr<void> keep, Parcel parcel, bool lending);
  ~Send() override;

  bool wait(const Deadline& deadline) override;
  void demand() override;
  // For the spill, once its patience is over. Returns whether the send now presses.
  bool pressIfDemanded();

  // None, or the lease.
  py::object take() override;
  bool cancel() override;
  std::shared_ptr<Request> abandon() override;

 private:
  void onDone() override;
  void press();
  void relax();

  std::shared_ptr<void> keep_;
  std::optional<Parcel> parcel_;
  std::optional<share::Lease> lease_;
  bool demanded_ = false;
  bool pressing_ = false;
};

}  // namespace tensorpipe::python
