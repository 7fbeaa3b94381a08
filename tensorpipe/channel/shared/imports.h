#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <unordered_map>

#include <tensorpipe/channel/channel.h>
#include <tensorpipe/channel/shared/notes.h>
#include <tensorpipe/share/medium.h>

namespace tensorpipe::channel::shared {

// A peer's segment. Copies and views keep it mapped.
class Import {
 public:
  Import(const SegmentNote& note, transport::Connection& connection);

  // Host memory is mapped at once. For a GPU this blocks, so it is put off until there is need, and
  // may then run on any thread.
  void map();
  bool needsMapping() const { return !mapped_; }

  // The rest is for after that.
  Error locate(uint64_t offset, size_t length, char*& data) const;
  share::Medium& medium() const { return *medium_; }
  const Device& device() const { return device_; }
  bool onHost() const { return device_.type == "cpu"; }

 private:
  const std::string identity_;
  const size_t size_;
  Device device_;
  share::Medium* medium_ = nullptr;
  os::Fd handle_;
  std::once_flag once_;
  std::atomic<bool> mapped_{false};
  std::shared_ptr<share::Region> region_;
  Error error_;
};

// The segments that one pipe's peer has announced.
class Imports {
 public:
  explicit Imports(Host& host) : host_(host) {}
  Imports(const Imports&) = delete;
  Imports& operator=(const Imports&) = delete;
  ~Imports();

  // Fails only if the peer misbehaves. A segment that cannot be mapped says so when it is used.
  Error add(const SegmentNote& note);
  void forget(uint64_t id);
  Error find(uint64_t id, std::shared_ptr<Import>& import) const;

  Error answer(const QuestionNote& question);

  size_t segments() const { return byId_.size(); }

 private:
  Host& host_;
  std::unordered_map<uint64_t, std::shared_ptr<Import>> byId_;
  // How many questions there have been. An answer that comes after this object finds it gone.
  std::shared_ptr<size_t> questions_;
};

}  // namespace tensorpipe::channel::shared
