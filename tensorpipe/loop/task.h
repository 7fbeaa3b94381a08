#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <utility>

#include <tensorpipe/common/inlining.h>

namespace tensorpipe::loop {

using Clock = std::chrono::steady_clock;
using Deadline = Clock::time_point;
constexpr Deadline kNever = Deadline::max();

inline Deadline deadlineAfter(const std::optional<std::chrono::nanoseconds>& timeout) {
  if (!timeout) return kNever;
  const auto now = Clock::now();
  return *timeout >= kNever - now ? kNever : now + *timeout;
}

// Work for the engine. It is in at most one queue, and sees to its own lifetime.
class Task {
 public:
  virtual void run() noexcept = 0;

  // A task that deletes itself when it has run.
  TP_OUT_OF_LINE static Task& once(std::function<void()> function) {
    struct Once final : Task {
      std::function<void()> function;
      void run() noexcept override {
        function();
        delete this;
      }
    };
    auto* task = new Once;
    task->function = std::move(function);
    return *task;
  }

 protected:
  ~Task() = default;

 private:
  friend class TaskQueue;
  Task* next_ = nullptr;
};

class TaskQueue {
 public:
  bool empty() const { return first_ == nullptr; }

  void push(Task& task) {
    task.next_ = nullptr;
    (TP_UNLIKELY(first_) ? last_->next_ : first_) = &task;
    last_ = &task;
  }

  Task& pop() { return *std::exchange(first_, first_->next_); }

  void takeAllOf(TaskQueue& other) {
    if (other.empty()) return;
    (first_ ? last_->next_ : first_) = std::exchange(other.first_, nullptr);
    last_ = other.last_;
  }

 private:
  Task* first_ = nullptr;
  Task* last_ = nullptr;
};

// Refers to a predicate that any thread may evaluate. It never allocates.
class Condition {
 public:
  template <class Predicate>
  explicit Condition(const Predicate* predicate)
      : predicate_(predicate), test_([](const void* erased) -> bool {
          return (*static_cast<const Predicate*>(erased))();
        }) {}

  bool operator()() const { return test_(predicate_); }

 private:
  const void* predicate_;
  bool (*test_)(const void*);
};

}  // namespace tensorpipe::loop
