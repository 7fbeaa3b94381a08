#pragma once

#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

#include <tensorpipe/common/api.h>

namespace tensorpipe {

const std::string kCpuDeviceType{"cpu"};
const std::string kCudaDeviceType{"cuda"};
const std::string kHipDeviceType{"hip"};

struct TP_API Device {
  std::string type;
  int index = 0;

  Device() = default;
  Device(std::string type, int index) : type(std::move(type)), index(index) {}

  std::string toString() const { return type + ":" + std::to_string(index); }

  bool operator==(const Device& other) const { return index == other.index && type == other.type; }
};

}  // namespace tensorpipe

template <>
struct std::hash<tensorpipe::Device> {
  size_t operator()(const tensorpipe::Device& device) const noexcept {
    return std::hash<std::string>()(device.type) + static_cast<size_t>(device.index);
  }
};

template <>
struct std::hash<std::pair<tensorpipe::Device, tensorpipe::Device>> {
  size_t operator()(const std::pair<tensorpipe::Device, tensorpipe::Device>& pair) const noexcept {
    const std::hash<tensorpipe::Device> hashOne;
    return hashOne(pair.first) * 1000003 + hashOne(pair.second);
  }
};
