#pragma once

#include "core/system.h"
#include "ulna/shape.h"

namespace ulna::cpu {

// Lays packed weights side by side, in the order of their use. Together they fill huge pages, which load faster, and a
// tile that fetches ahead of its last panel fetches the next layer's first.
class WeightMemory {
 public:
  // Packing adds a little. Pages that are never touched cost nothing.
  explicit WeightMemory(size_t expected_bytes)
      : slab_size_(expected_bytes < kHugePage / 2
                       ? 0
                       : std::min<size_t>(expected_bytes * 5 / 4 / kHugePage + 1, 16) * kHugePage) {}

  std::shared_ptr<std::byte> take(size_t size) {
    if (!slab_ || used_ + size > slab_size_) {
      if (size >= slab_size_ / 2) return allocate(size);
      slab_ = allocate(slab_size_);
      used_ = 0;
    }
    return {slab_, slab_.get() + std::exchange(used_, round_up(static_cast<int64_t>(used_ + size), kAlignment))};
  }

 private:
  size_t slab_size_;
  std::shared_ptr<std::byte> slab_;
  size_t used_ = 0;
};

}  // namespace ulna::cpu
