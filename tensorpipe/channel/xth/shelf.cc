#include <tensorpipe/channel/xth/shelf.h>

#include <tensorpipe/os/fd.h>
#include <tensorpipe/os/system.h>

namespace tensorpipe::channel::xth {
namespace {

constexpr size_t kNameBytes = 16;

struct Registry {
  const unsigned generation = os::forkGeneration();
  // Keeps the parent's within a leak checker's reach.
  Registry* inherited = nullptr;
  std::mutex mutex;
  std::unordered_map<std::string, std::weak_ptr<Shelf>> shelves;
};

// Never destroyed. A forked child starts its own, since the parent's may have been locked.
Registry& registry() {
  static constinit std::atomic<Registry*> current = nullptr;
  Registry* seen = current.load();
  if (seen != nullptr && seen->generation == os::forkGeneration()) return *seen;
  auto fresh = std::make_unique<Registry>();
  fresh->inherited = seen;
  return current.compare_exchange_strong(seen, fresh.get()) ? *fresh.release() : *seen;
}

}  // namespace

Error Shelf::create(std::shared_ptr<Shelf>& shelf) {
  std::string name;
  if (Error error = os::randomBytes(kNameBytes, name)) return error;
  shelf = std::make_shared<Shelf>(name);
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.shelves.emplace(std::move(name), shelf);
  return {};
}

std::shared_ptr<Shelf> Shelf::named(const std::string& name) {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  const auto found = all.shelves.find(name);
  return found == all.shelves.end() ? nullptr : found->second.lock();
}

Shelf::~Shelf() {
  Registry& all = registry();
  const std::lock_guard lock(all.mutex);
  all.shelves.erase(name_);
}

void Shelf::expose(const Chunk& chunk) {
  auto exposure = std::make_shared<Exposure>(chunk.pieces);
  const std::lock_guard lock(mutex_);
  exposures_[chunk.id] = std::move(exposure);
}

void Shelf::revoke(uint64_t id) {
  std::unique_lock lock(mutex_);
  const auto removed = exposures_.extract(id);
  lock.unlock();
  if (removed) removed.mapped()->revoke();
}

std::shared_ptr<Exposure> Shelf::find(uint64_t id) {
  const std::lock_guard lock(mutex_);
  const auto found = exposures_.find(id);
  return found == exposures_.end() ? nullptr : found->second;
}

}  // namespace tensorpipe::channel::xth
