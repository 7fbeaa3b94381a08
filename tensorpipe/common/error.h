#pragma once

#include <sys/types.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <utility>

#include <tensorpipe/common/api.h>

namespace tensorpipe {

class TP_API BaseError {
 public:
  virtual ~BaseError() = default;
  virtual std::string what() const = 0;
};

// Success, or a shared BaseError. True means failure.
class TP_VISIBLE Error final {
 public:
  TP_API static const Error kSuccess;

  TP_API Error() : error_() {}
  // The classic API also passes a source location. Errors here name their cause instead.
  TP_API explicit Error(std::shared_ptr<BaseError> error)
      : error_(error ? std::move(error) : nullptr) {}
  TP_API Error(std::shared_ptr<BaseError> error, const std::string& /*file*/, int /*line*/)
      : Error(std::move(error)) {}
  TP_API Error(const Error& other) : error_(other.error_) {}
  TP_API Error(Error&& other) noexcept : error_(std::move(other.error_)) {}

  TP_API Error& operator=(Error other) noexcept {
    error_.swap(other.error_);
    return *this;
  }

  TP_API ~Error() {
    if (*this) error_.~shared_ptr();
  }

  // NOLINTNEXTLINE(google-explicit-constructor)
  TP_API operator bool() const { return __builtin_expect(error_ != nullptr, false); }

  template <typename T>
  std::shared_ptr<T> castToType() const {
    return std::dynamic_pointer_cast<T>(error_);
  }

  template <typename T>
  bool isOfType() const {
    return dynamic_cast<const T*>(error_.get()) != nullptr;
  }

  TP_API std::string what() const;

 private:
  // Its own destructor would have compilers lay out every caller for the case of a failure.
  union {
    std::shared_ptr<BaseError> error_;
  };
};

// What Outcome::check throws, and listen for an address that cannot be bound.
class TP_API Exception : public std::runtime_error {
 public:
  explicit Exception(Error error) : std::runtime_error(error.what()), error_(std::move(error)) {}
  const Error& error() const { return error_; }

 private:
  Error error_;
};

// The base of the errors that are no more than a type and a sentence.
class TP_API DescribedError : public BaseError {
 public:
  explicit DescribedError(std::string description) : description_(std::move(description)) {}
  std::string what() const override { return description_; }

 private:
  std::string description_;
};

// The caller's mistake.
class TP_API LogicError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// The machine refused a system call.
class TP_API SystemError final : public DescribedError {
 public:
  SystemError(const std::string& call, int error);
  int errorCode() const { return error_; }

 private:
  int error_;
};

// The peer closed the pipe in an orderly way.
class TP_API EOFError final : public DescribedError {
 public:
  EOFError() : DescribedError("eof: the peer closed the pipe") {}
};

// The peer died, gave up on the pipe, or can no longer be reached.
class TP_API PeerLostError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// The peer sent something that this version does not accept, or that exceeds a limit.
class TP_API ProtocolError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// The two sides do not hold the same key.
class TP_API AuthenticationError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// A route cannot move these buffers. Callers see it only when no other route can.
class TP_API RouteError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// A blocking call ran out of time.
class TP_API TimeoutError final : public DescribedError {
 public:
  using DescribedError::DescribedError;
};

// The operation was withdrawn before it started.
class TP_API CancelledError final : public DescribedError {
 public:
  CancelledError() : DescribedError("the operation was cancelled") {}
};

// These two are names of the classic API. This library never reports them.
class TP_API ShortReadError final : public DescribedError {
 public:
  ShortReadError(ssize_t expected, ssize_t actual);
};

class TP_API ShortWriteError final : public DescribedError {
 public:
  ShortWriteError(ssize_t expected, ssize_t actual);
};

}  // namespace tensorpipe
