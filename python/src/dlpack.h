// The part of DLPack's binary interface (version 1.3) that the binding uses. Distributions ship
// headers that are too old for it.
#pragma once

#include <cstdint>

namespace tensorpipe::python::dlpack {

constexpr uint32_t kMajorVersion = 1;
constexpr uint32_t kMinorVersion = 3;

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kRocm = 10 };

struct Device {
  DeviceType type;
  int32_t index;
};

struct DataType {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

constexpr uint8_t kUnsigned = 1;
constexpr uint8_t kComplex = 5;

struct Tensor {
  void* data;
  Device device;
  int32_t dimensions;
  DataType type;
  int64_t* shape;
  // In elements. Null means row-major.
  int64_t* strides;
  uint64_t offset;
};

// What a capsule named "dltensor" holds.
struct Managed {
  Tensor tensor;
  void* context;
  void (*release)(Managed*);
};

struct Versioned {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*release)(Versioned*);
  uint64_t flags;
  Tensor tensor;
};

// A framework's __dlpack_c_exchange_api__. Each function returns 0 on success.
struct Exchange {
  using Report = void (*)(void* context, const char* kind, const char* text);

  uint32_t major;
  uint32_t minor;
  const void* older;
  int (*allocate)(Tensor* like, Versioned** made, void* context, Report report);
  int (*fromObject)(void* object, Versioned** made);
  int (*toObject)(Versioned* tensor, void** object);
  int (*look)(void* object, Tensor* seen);
  int (*currentStream)(DeviceType type, int32_t index, void** stream);
};

}  // namespace tensorpipe::python::dlpack
