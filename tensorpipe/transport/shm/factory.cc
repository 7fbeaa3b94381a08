#include <tensorpipe/transport/shm/factory.h>

#include <tensorpipe/loop/watcher.h>
#include <tensorpipe/os/mapping.h>
#include <tensorpipe/os/system.h>
#include <tensorpipe/transport/connection.h>
#include <tensorpipe/transport/listener.h>
#include <tensorpipe/transport/shm/doorbell.h>
#include <tensorpipe/transport/shm/ring.h>

namespace tensorpipe::transport::shm {

namespace {

using namespace std::chrono_literals;

constexpr size_t kMemoryBytes = 2 * sizeof(Ring);
constexpr size_t kMostUntakenFds = 1024;

// The dialling side makes the memory and passes it as the socket's first descriptor.
class ShmConnection final : public Connection {
 public:
  explicit ShmConnection(std::string name) : name_(std::move(name)), dials_(true) {}
  explicit ShmConnection(os::Fd accepted) : doorbell_(std::move(accepted)) {}

  void start(loop::Engine& engine, const Limits& /*limits*/) override {
    engine_ = &engine;
    dials_ ? dial(1ms) : watch();
  }

  TP_HOT size_t write(Pieces pieces) override {
    if (TP_UNLIKELY(!attached_ || writeError_)) return 0;
    const size_t count = writer_.write(pieces);
    if (count > 0 && writer_.takeSleeper()) doorbell_.ring();
    if (writer_.corrupted()) fail(corruption());
    return count;
  }

  TP_HOT size_t read(Pieces pieces, bool bulk) override {
    if (TP_UNLIKELY(!attached_ || readError_)) return 0;
    if (!reader_.readable()) {
      if (doorbell_.peerGone()) readError_ = makeError<EOFError>();
      return 0;
    }
    const size_t count = reader_.read(pieces, bulk);
    if (reader_.takeSleeper()) doorbell_.ring();
    if (TP_UNLIKELY(count == 0) && reader_.corrupted()) fail(corruption());
    return count;
  }

  bool mayHaveInput() const override {
    return TP_UNLIKELY(!attached_ || doorbell_.peerGone() || readError_) || reader_.readable();
  }

  // Reading ahead saves no system call here, and would wait for lines that are on their way.
  size_t readAhead() const override { return Ring::kCellBytes; }

  bool arm(Interest interest) override {
    if (!attached_ || readError_) return true;
    if (interest.input && (doorbell_.peerGone() || !reader_.sleep())) return false;
    if (interest.room && !writeError_ && !writer_.sleep()) return false;
    if (writer_.touched() > tuning::kKeptBufferBytes && !idleTimer_.running()) releaseWhenIdle();
    return true;
  }

  void disarm() override {
    if (attached_) reader_.wake();
  }

  void markClosed() override {
    if (attached_) writer_.markClosed();
  }
  bool closedInOrder() const override { return attached_ && reader_.writerClosed(); }

  int socket() const override { return doorbell_.socket(); }
  bool sharesMemory() const override { return true; }
  void trust() override { doorbell_.allowFds(kMostUntakenFds); }
  Error sendFd(int fd, uint64_t& number) override { return doorbell_.sendFd(fd, number); }
  Error takeFd(uint64_t number, os::Fd& fd) override { return doorbell_.takeFd(number, fd); }

 private:
  static Error corruption() { return describe<ProtocolError>("the peer corrupted the shm ring"); }

  void dial(std::chrono::milliseconds backoff) {
    Error error = doorbell_.connect(name_);
    if (const auto failure = error.castToType<SystemError>();
        failure && failure->errorCode() == EAGAIN) {
      return idleTimer_.start(*engine_, backoff, [=, this] { dial(std::min(2 * backoff, 50ms)); });
    }
    os::Fd memory;
    uint64_t number = 0;
    if (!error) error = os::createSharedMemory("tensorpipe-rings", kMemoryBytes, memory);
    if (!error) error = doorbell_.sendFd(memory.get(), number);
    if (!error) error = attach(memory);
    error ? fail(error) : watch();
  }

  Error attach(const os::Fd& memory) {
    if (Error error = os::Mapping::map(memory, kMemoryBytes, mapping_)) return error;
    auto* rings = reinterpret_cast<Ring*>(mapping_.data());
    writer_.attach(rings[dials_ ? 0 : 1]);
    reader_.attach(rings[dials_ ? 1 : 0]);
    attached_ = true;
    activateUser();
    return {};
  }

  void watch() {
    if (Error error = watcher_.open(*engine_, doorbell_.socket(), [this] { onDoorbell(); })) {
      return fail(error);
    }
    watcher_.watch(/*readable=*/true, /*writable=*/false);
  }

  void onDoorbell() {
    doorbell_.drain();
    activateUser();
    if (!attached_) {
      os::Fd memory;
      Error error =
          doorbell_.fdsReceived() > 0 ? doorbell_.takeFd(0, memory) : makeError<EOFError>();
      if (!error) error = attach(memory);
      if (error) return fail(error);
    }
    // libuv stops watching after an error, and unread rings come before the end.
    if (!doorbell_.peerGone()) return watcher_.watch(/*readable=*/true, /*writable=*/false);
    watcher_.close();
    writeError_ = makeError<EOFError>();
  }

  void releaseWhenIdle() {
    idleTimer_.start(*engine_, tuning::kRingIdleTime, [this, steps = writer_.steps()] {
      if (steps == writer_.steps()) writer_.release();
      if (writer_.touched() > 0 && !writeError_) releaseWhenIdle();
    });
  }

  TP_RARE void fail(const Error& error) {
    readError_ = writeError_ = error;
    watcher_.close();
    activateUser();
  }

  const std::string name_;
  const bool dials_ = false;
  loop::Engine* engine_ = nullptr;
  Doorbell doorbell_;
  os::Mapping mapping_;
  RingWriter writer_;
  RingReader reader_;
  bool attached_ = false;
  loop::Watcher watcher_;
  loop::Timer idleTimer_;
};

class ShmContext final : public Context {
 public:
  std::shared_ptr<Connection> connect(std::string address) override {
    return std::make_shared<ShmConnection>(std::move(address));
  }

  std::shared_ptr<Listener> listen(std::string address) override {
    Error error;
    if (address.empty()) {
      error = os::randomBytes(8, address);
      address = toHex(address);
    }
    os::Fd socket;
    if (!error) error = Doorbell::listen(address, socket);
    if (error) throw Exception(error);
    return std::make_shared<Listener>(std::move(socket), std::move(address), [](os::Fd accepted) {
      return std::make_shared<ShmConnection>(std::move(accepted));
    });
  }

  std::string problem() const override {
    os::Fd memory;
    const Error error = os::createSharedMemory("tensorpipe-probe", 1, memory);
    const auto failure = error.castToType<SystemError>();
    // Running out of descriptors passes.
    if (!failure || (failure->errorCode() != ENOSYS && failure->errorCode() != EPERM)) return {};
    return error.what() + "; allow memfd_create in this process's seccomp filter";
  }

  const std::string& domainDescriptor() const override { return kind_; }
  std::string addressBeside(const std::string& /*host*/) const override { return {}; }

 private:
  const std::string kind_ = "shm";
};

}  // namespace

std::shared_ptr<Context> create() {
  return std::make_shared<ShmContext>();
}

}  // namespace tensorpipe::transport::shm
