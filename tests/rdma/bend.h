// Changing what single verbs calls do, in this process. Do it before the library makes them.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>

#include <tensorpipe/transport/ibv/verbs.h>
#include <tests/support/completion.h>

namespace tensorpipe::test {

using transport::ibv::Verbs;

// From now on `call` runs change(original, arguments...). Each line may run once in a process.
template <class Result, class... Arguments, class Change>
void bend(Result (*Verbs::*call)(Arguments...), Change change) {
  REQUIRE_OK(transport::ibv::loadVerbs());
  static Result (*original)(Arguments...);
  static std::optional<Change> bent;
  bent.emplace(std::move(change));
  original = std::exchange(transport::ibv::verbs().*call, [](Arguments... arguments) -> Result {
    return (*bent)(original, arguments...);
  });
}

// Changes what the devices say of themselves.
void bendLimits(const std::function<void(const std::string& nic, ibv_device_attr&)>& change);

// Has `fails` decide, for each call that sets something up, whether it fails with ENOMEM.
void failSetupCalls(const std::function<bool(const char* name)>& fails);

// Returns the number of verbs objects that are made from now on and not yet freed.
const std::atomic<int>& countObjects();

}  // namespace tensorpipe::test
