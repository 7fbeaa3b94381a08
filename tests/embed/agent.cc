// Written against upstream's API. It also runs on the TensorPipe inside libtorch.
#include <agent.h>

#include <cstdlib>
#include <iostream>

#include <tensorpipe/tensorpipe.h>
#ifdef WITH_CUDA
#include <tensorpipe/tensorpipe_cuda.h>
#endif

namespace framework {
namespace {

namespace tp = tensorpipe;

constexpr int kLanes = 16;
const char* const kAddress = "127.0.0.1";

std::shared_ptr<tp::channel::Context> makeLanes() {
  std::vector<std::shared_ptr<tp::transport::Context>> contexts;
  std::vector<std::shared_ptr<tp::transport::Listener>> listeners;
  for (int lane = 0; lane < kLanes; ++lane) {
    contexts.push_back(tp::transport::uv::create());
    listeners.push_back(contexts.back()->listen(kAddress));
  }
  return tp::channel::mpt::create(std::move(contexts), std::move(listeners));
}

void registerChannels(tp::Context& context) {
  const auto add = [&](int64_t priority, const char* name,
                       std::shared_ptr<tp::channel::Context> channel) {
    if (channel->isViable()) context.registerChannel(priority, name, std::move(channel));
  };
  add(1000, "basic", tp::channel::basic::create());
  add(1100, "mpt_uv", makeLanes());
#if TENSORPIPE_HAS_CMA_CHANNEL
  add(1200, "cma", tp::channel::cma::create());
#endif
#ifdef WITH_CUDA
  add(0, "cuda_basic", tp::channel::cuda_basic::create(tp::channel::basic::create()));
  add(300, "cuda_ipc", tp::channel::cuda_ipc::create());
  add(400, "cuda_xth", tp::channel::cuda_xth::create());
#if TENSORPIPE_HAS_CUDA_GDR_CHANNEL
  add(200, "cuda_gdr", tp::channel::cuda_gdr::create());
#endif
#endif
}

// Returns the URLs to listen on.
std::vector<std::string> registerTransports(tp::Context& context) {
  std::vector<std::string> urls;
  const auto add = [&](int64_t priority, const std::string& name, const std::string& address,
                       std::shared_ptr<tp::transport::Context> transport) {
    if (!transport->isViable()) return;
    context.registerTransport(priority, name, std::move(transport));
    urls.push_back(name + "://" + address);
  };
#if TENSORPIPE_HAS_SHM_TRANSPORT
  add(200, "shm", "", tp::transport::shm::create());
#endif
#if TENSORPIPE_HAS_IBV_TRANSPORT
  add(100, "ibv", kAddress, tp::transport::ibv::create());
#endif
  const auto [error, loopback] = tp::transport::uv::lookupAddrForIface("lo");
  require(!error, "lo has an address");
  add(0, "uv", loopback, tp::transport::uv::create());
  return urls;
}

}  // namespace

void require(bool condition, const std::string& what) {
  if (condition) return;
  std::cerr << "not so: " << what << std::endl;
  std::abort();
}

Agent::Agent(const std::string& name)
    : context_(std::make_shared<tp::Context>(tp::ContextOptions().name(name))) {
  const std::vector<std::string> urls = registerTransports(*context_);
  registerChannels(*context_);
  listener_ = context_->listen(urls);
  acceptNext();
}

std::string Agent::url() const {
  return listener_->url("uv");
}

void Agent::connect(const std::string& name, const std::string& url) {
  pipe_ = context_->connect(url, tp::PipeOptions().remoteName(name));
  require(pipe_->getRemoteName() == name, "the remote name is known at once");
}

std::string Agent::transport() const {
#ifdef TENSORPIPE_VERSION
  return pipe_->info().transport;
#else
  return {};
#endif
}

void Agent::join() {
  context_->join();
}

void Agent::acceptNext() {
  listener_->accept([this](const tp::Error& error, std::shared_ptr<tp::Pipe> pipe) {
    if (error) return require(error.isOfType<tp::ListenerClosedError>(), error.what());
    acceptNext();
    serve(pipe);
  });
}

void Agent::serve(const std::shared_ptr<tp::Pipe>& pipe) {
  read(pipe, [this, pipe](const tp::Error& error, std::shared_ptr<Call> call) {
    if (error) return;
    serve(pipe);
    call->caller = pipe->getRemoteName();
    write(pipe, std::move(call), [](const tp::Error&, const std::shared_ptr<Call>&) {});
  });
}

std::future<Call> Agent::call(std::vector<std::vector<char>> tensors) {
  std::unique_lock<std::mutex> lock(mutex_);
  auto call = std::make_shared<Call>(Call{nextId_++, "", std::move(tensors)});
  std::future<Call> answer = waiting_[call->id].get_future();
  lock.unlock();
  // So as many readDescriptor calls are outstanding as there are calls without an answer.
  write(pipe_, std::move(call), [this](const tp::Error& error, const std::shared_ptr<Call>&) {
    if (error) return settle(error, nullptr);
    read(pipe_, [this](const tp::Error& result, const auto& reply) { settle(result, reply); });
  });
  return answer;
}

void Agent::settle(const tp::Error& error, const std::shared_ptr<Call>& answer) {
  const std::lock_guard<std::mutex> lock(mutex_);
  require(error || !failed_, "an error sticks");
  if (!error) {
    waiting_.at(answer->id).set_value(std::move(*answer));
    waiting_.erase(answer->id);
    return;
  }
  failed_ = true;
  for (auto& entry : waiting_) {
    entry.second.set_exception(std::make_exception_ptr(std::runtime_error(error.what())));
  }
  waiting_.clear();
}

void Agent::write(const std::shared_ptr<tp::Pipe>& pipe, std::shared_ptr<Call> call,
                  const Reply& reply) {
  tp::Message message;
  message.payloads.push_back(tp::Message::Payload{&call->id, sizeof(call->id), ""});
  message.payloads.push_back(tp::Message::Payload{call->caller.data(), call->caller.size(), ""});
  message.payloads.resize(4);
  for (std::vector<char>& values : call->tensors) {
    tp::CpuBuffer buffer;
    buffer.ptr = values.data();
    message.tensors.push_back(
        tp::Message::Tensor{buffer, values.size(), tp::Device{tp::kCpuDeviceType, 0}, ""});
  }
  pipe->write(std::move(message), [call, reply](const tp::Error& error) { reply(error, call); });
}

void Agent::read(const std::shared_ptr<tp::Pipe>& pipe, const Reply& reply) {
  pipe->readDescriptor([pipe, reply](const tp::Error& error, tp::Descriptor descriptor) {
    if (error) return reply(error, nullptr);
    require(descriptor.payloads.size() == 4, "a message has four payloads");
    auto call = std::make_shared<Call>();
    call->caller.resize(descriptor.payloads[1].length);
    tp::Allocation allocation;
    allocation.payloads.resize(4);
    allocation.payloads[0].data = &call->id;
    allocation.payloads[1].data = call->caller.data();
    for (const tp::Descriptor::Tensor& tensor : descriptor.tensors) {
      require(tensor.targetDevice.has_value() && tensor.targetDevice->type == tp::kCpuDeviceType,
              "the target device arrives");
      call->tensors.emplace_back(tensor.length);
      allocation.tensors.push_back({tp::CpuBuffer{call->tensors.back().data()}});
    }
    pipe->read(std::move(allocation),
               [call, reply](const tp::Error& result) { reply(result, call); });
  });
}

}  // namespace framework
