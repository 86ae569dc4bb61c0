#pragma once

#include "core/system.h"
#include "ulna/shape.h"

namespace ulna::cpu {

// Lays packed weights side by side, in the order of their use. Together they fill huge pages, which load faster, and a
// tile that fetches ahead of its last panel fetches the next layer's first.
class WeightMemory {
 public:
  explicit WeightMemory(size_t expected_bytes) : is_shared_(expected_bytes >= kHugePage / 2) {}

  std::shared_ptr<std::byte> take(size_t size) {
    if (!is_shared_ || size > kSlab / 2) return allocate(size);
    if (!slab_ || used_ + size > kSlab) {
      slab_ = allocate(kSlab);
      used_ = 0;
    }
    return {slab_, slab_.get() + std::exchange(used_, round_up(static_cast<int64_t>(used_ + size), kAlignment))};
  }

 private:
  // Pages that are never touched cost nothing.
  static constexpr size_t kSlab = 16 * kHugePage;

  bool is_shared_;
  std::shared_ptr<std::byte> slab_;
  size_t used_ = 0;
};

}  // namespace ulna::cpu
