#include <tensorpipe/core/context_state.h>

#include <sys/utsname.h>
#include <unistd.h>

#include <tensorpipe/core/error.h>
#include <tensorpipe/core/listener_state.h>
#include <tensorpipe/core/pipe_state.h>
#include <tensorpipe/core/url.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::core {

namespace {

constexpr size_t kMadeKeyBytes = 16;

std::string defaultName() {
  static std::atomic<unsigned> contexts{0};
  utsname machine{};
  uname(&machine);
  return concat(machine.nodename, ":", getpid(), ":", contexts++);
}

std::string contextKey(std::string_view option) {
  const char* variable = std::getenv("TP_AUTH_KEY");
  return std::string(trimmed(trimmed(option).empty() && variable ? variable : option));
}

Limits checked(const Limits& limits) {
  const auto require = [](bool holds, const char* name) {
    if (!holds) throw std::invalid_argument(concat("Limits::", name, " must be above zero"));
  };
  require(limits.handshakeBytes > 0, "handshakeBytes");
  require(limits.handshakeTime.count() > 0, "handshakeTime");
  require(limits.pendingHandshakes > 0, "pendingHandshakes");
  require(limits.unacceptedPipes > 0, "unacceptedPipes");
  require(limits.metadataBytes > 0, "metadataBytes");
  require(limits.unreadBytes > 0, "unreadBytes");
  require(limits.unreachableTime.count() > 0, "unreachableTime");
  return limits;
}

template <class Exception>
void throwIf(const Error& error) {
  if (error) throw Exception(error.what());
}

}  // namespace

Error inheritedError() {
  return describe<LogicError>(
      "this object was inherited through fork, and belongs to the parent "
      "process; make a new context in the child");
}

ContextState::ContextState(ContextOptions options)
    : name_(options.name_.empty() ? defaultName() : std::move(options.name_)),
      key_(contextKey(options.key_)),
      limits_(checked(options.limits_)) {
  trace::initFromEnvironment();
}

std::shared_ptr<const Backends> ContextState::backends() const {
  const std::lock_guard lock(mutex_);
  return backends_;
}

Error ContextState::start() {
  const std::lock_guard lock(mutex_);
  return closed_ ? makeError<ContextClosedError>() : engine_->start();
}

std::string ContextState::keyOfListener(std::string& keyInUrl, bool withoutKey) const {
  if (withoutKey) {
    if (keyInUrl.empty()) return {};
    throw std::invalid_argument("a listener without a key cannot have ?key= in its URL");
  }
  if (keyInUrl.empty() && key_.empty() && makesKeys_) {
    throwIf<std::runtime_error>(os::randomBytes(kMadeKeyBytes, keyInUrl));
    keyInUrl = toHex(keyInUrl);
  }
  return keyInUrl.empty() ? key_ : keyInUrl;
}

std::shared_ptr<transport::Listener> ContextState::bind(const Transport& transport,
                                                        const std::string& address) {
  try {
    return transport.context->listen(address);
  } catch (const std::runtime_error&) {
    // A listener that has just been closed keeps its address until the engine gets to it.
    engine_->call([] {});
    return transport.context->listen(address);
  }
}

std::shared_ptr<ListenerState> ContextState::listen(const std::vector<std::string>& urls,
                                                    bool withoutKey) {
  if (engine_->inherited()) throwIf<std::runtime_error>(inheritedError());
  ListenerState::Plan plan{backends()};
  for (const std::string& text : urls) {
    Url url;
    const Transport* transport = nullptr;
    throwIf<std::invalid_argument>(Url::parse(text, url));
    throwIf<std::invalid_argument>(plan.backends->findScheme(url.scheme, transport));
    if (!url.key.empty() && !plan.keyInUrl.empty() && url.key != plan.keyInUrl) {
      throw std::invalid_argument("the URLs of one listener must have the same key");
    }
    if (!url.key.empty()) plan.keyInUrl = url.key;
    plan.sockets.emplace_back(transport, bind(*transport, url.address));
  }
  plan.key = keyOfListener(plan.keyInUrl, withoutKey);
  if (Error error = start(); !error.isOfType<ContextClosedError>())
    throwIf<std::runtime_error>(error);
  auto listener = std::make_shared<ListenerState>(shared_from_this(), std::move(plan));
  engine_->submit([listener] { listener->open(); });
  return listener;
}

std::shared_ptr<PipeState> ContextState::connect(const std::string& text,
                                                 const PipeOptions& options) {
  auto pipe = std::make_shared<PipeState>(shared_from_this(), channel::Endpoint::kConnect,
                                          options.remoteName_);
  if (engine_->inherited()) return pipe;
  Dialer::Request request{backends()};
  Url url;
  Error error = Url::parse(text, url);
  if (!error) error = request.backends->findScheme(url.scheme, request.transport);
  if (!error) error = start();
  request.address = url.address;
  request.key = url.key.empty() ? key_ : url.key;
  request.name = name_;
  engine_->submit([pipe, error, request = std::move(request)] { pipe->dial(error, request); });
  return pipe;
}

void ContextState::close() {
  if (engine_->inherited()) return;
  {
    const std::lock_guard lock(mutex_);
    if (std::exchange(closed_, true)) return;
  }
  engine_->submit([self = shared_from_this()] { self->closeOnEngine(); });
}

void ContextState::join() {
  if (engine_->inherited()) return;
  close();
  engine_->join();
}

void ContextState::closeOnEngine() {
  closing_ = true;
  // First, as a pipe's last flush may still open a door for its lanes.
  for (const auto& [address, member] : members_) member->close();
  doorkeeper_.closeAll();
  for (const RouteSpec& route : backends()->routes()) {
    for (const auto& listener : route.context->listeners()) listener->close();
  }
  if (members_.empty()) engine_->stop();
}

bool ContextState::enroll(std::shared_ptr<Op::Target> member) {
  if (!closing_) members_.emplace(member.get(), member);
  return !closing_;
}

void ContextState::release(const Op::Target& member) {
  engine_->defer([self = shared_from_this(), &member] {
    self->members_.erase(&member);
    if (self->closing_ && self->members_.empty()) self->engine_->stop();
  });
}

void ContextState::openChannelDoors(const Backends& backends) {
  for (const RouteSpec& route : backends.routes()) {
    for (const auto& listener : route.context->listeners()) {
      // A channel whose socket cannot be watched finds that out by trying it.
      if (listener->socket() >= 0) (void)doorkeeper_.open(listener, nullptr, nullptr);
    }
  }
}

}  // namespace tensorpipe::core
