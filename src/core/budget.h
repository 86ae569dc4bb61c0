// The limit on the memory of a load or a session.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace ulna {

// Counts the blocks that `allocate` has given out on its behalf, until they are freed.
class MemoryBudget : public std::enable_shared_from_this<MemoryBudget> {
 public:
  // While it lives, this thread's allocations count against the budget, or against none if that is null.
  class Scope {
   public:
    explicit Scope(MemoryBudget* budget) : outer_(current_) { current_ = budget; }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { current_ = outer_; }

   private:
    MemoryBudget* outer_;
  };

  // `max_memory` is the option: bytes, or 0 for a share of the machine's.
  explicit MemoryBudget(int64_t max_memory);
  // Unless the option is set, an importer gets memory only in proportion to the files that it reads.
  static std::shared_ptr<MemoryBudget> for_import(int64_t max_memory);
  static void allow_for_file(size_t size);

  // Null outside a Scope.
  static MemoryBudget* current() { return current_; }

  void require_room(size_t size) {
    if (size > limit_ - used_) refuse(size);
  }
  // Since this was last asked.
  bool has_just_refused() { return std::exchange(has_refused_, false); }
  // The same block, which now counts.
  std::shared_ptr<std::byte> count(std::shared_ptr<std::byte> block, size_t size);

 private:
  [[noreturn]] void refuse(size_t size);

  // In the usual model, a thread's first use of it may allocate, which a real-time run must not.
  [[gnu::tls_model("initial-exec")]] static inline thread_local MemoryBudget* current_ = nullptr;

  size_t ceiling_;
  size_t limit_;
  std::atomic<size_t> used_ = 0;
  bool has_refused_ = false;
};

}  // namespace ulna
