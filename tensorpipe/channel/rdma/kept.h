// Registrations that outlast a message. Only memory that the application has promised to keep has
// them: any other could be unmapped, and its address reused, without our knowing. Any thread.
#pragma once

#include <functional>
#include <memory>

#include <tensorpipe/transport/ibv/nic.h>

namespace tensorpipe::channel::rdma {

// The promise holds until the result is dropped.
std::shared_ptr<void> promiseToKeep(const void* data, size_t length);

// A region with this access that holds `address`, made with `pin` if there is none yet. Null if
// the address is not promised, or cannot be registered in that way.
std::shared_ptr<transport::ibv::Region> keptRegion(
    const std::shared_ptr<transport::ibv::Domain>& domain, const char* address, unsigned access,
    const std::function<Error(transport::ibv::Region&)>& pin);

void dropKeptRegions(const transport::ibv::Domain& domain);

}  // namespace tensorpipe::channel::rdma
