#pragma once

#include <memory>
#include <string>

#include <tensorpipe/common/optional.h>
#include <tensorpipe/transport/context.h>

namespace tensorpipe::transport::ibv {

// What is left unset is taken from the environment variable beside it, or else chosen.
struct TP_API Options {
  // TP_IBV_DEVICE. The devices or ports that may be used, such as "mlx5_0" or "mlx5_0:1,mlx5_1".
  std::string device;
  // TP_IBV_GID_INDEX.
  optional<int> gidIndex;
  // TP_IBV_TRAFFIC_CLASS and TP_IBV_SERVICE_LEVEL, for fabrics with a lossless class.
  optional<int> trafficClass;
  optional<int> serviceLevel;
  // TP_IBV_TIMEOUT. A lost packet is sent again after 4.096 us * 2^timeout.
  optional<int> timeout;
};

// InfiniBand and RoCE. Addresses are TCP addresses, where the two sides meet.
TP_API std::shared_ptr<Context> create();
TP_API std::shared_ptr<Context> create(Options options);

}  // namespace tensorpipe::transport::ibv
