#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/transport/ibv/nic.h>
#include <tensorpipe/transport/ibv/port.h>

namespace tensorpipe::channel::rdma {

namespace ibv = transport::ibv;

// The context of a Mover: all that differs between moving host memory and GPU memory.
class Territory : public Context, public std::enable_shared_from_this<Territory> {
 public:
  // The ports are those of one device.
  using Ready = std::function<void(const Error&, std::vector<ibv::Port>)>;

  std::unique_ptr<Channel> open(Host& host) final;

  // Why it will not carry this load, or nothing.
  virtual std::string refusal(Host& host, const Load& load) = 0;
  // Calls back, in this call or later, once a device may touch the chunk's memory.
  virtual void prepare(Host& host, const Chunk& chunk, Ready ready) = 0;
  // Any thread. It is slow.
  virtual Error pin(const Place& place, ibv::Region& region, unsigned access) = 0;
};

}  // namespace tensorpipe::channel::rdma
