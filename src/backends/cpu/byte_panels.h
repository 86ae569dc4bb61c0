// Exact products of two matrices of 8-bit integers, for kernels that pack as they run or lay out their own weights.
#pragma once

#include "backends/cpu/panels.h"

namespace ulna::cpu {

// The rows of a product's left side, or the columns of its right side.
struct ByteLines {
  const std::byte* bytes;
  DType dtype;
  int64_t count;
  // From one line to the next; or, if they are transposed, from one of a line's numbers to the next.
  int64_t stride;
  bool are_transposed;
  // One for all, or one for each.
  std::span<const int32_t> zeros;
};

class BytePanels {
 public:
  // Longer sums may leave the range of int32.
  static constexpr int64_t kDeepest = INT32_MAX / (255 * 255);

  BytePanels(const Isa& isa, int64_t columns, int64_t depth);

  const Tile& tile() const { return panels_.tile(); }
  int64_t byte_size() const { return lists_at_ + 2 * list_size_; }
  // To pack or multiply so many lines.
  int64_t scratch_size(int64_t lines) const;

  void pack(const ByteLines& columns, std::byte* packed, std::byte* scratch) const;
  // Of `result` it reads `c` and its stride, both biases, the scales and the rescaling.
  void multiply(const ByteLines& rows, const std::byte* packed, const TileArgs& result, std::byte* scratch) const;

 private:
  struct Staged;
  Staged stage(const ByteLines& lines, DType as, bool wants_sums, std::byte* scratch) const;

  const Isa* isa_;
  int64_t depth_;
  Panels panels_;
  int64_t lists_at_, list_size_;
};

}  // namespace ulna::cpu
