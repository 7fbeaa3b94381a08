#pragma once

#include <tensorpipe/common/device.h>

namespace tensorpipe {

struct TP_API CpuBuffer {
  void* ptr = nullptr;

  Device getDevice() const { return {"cpu", 0}; }  // NOLINT(*-to-static): the classic signature.
};

}  // namespace tensorpipe
