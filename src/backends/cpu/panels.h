// The right-hand side of a product, laid out for a tile: its columns in panels, each panel [steps][width].
#pragma once

#include "backends/cpu/isa.h"

namespace ulna::cpu {

// The tap offsets of a product with one tap.
inline constexpr int64_t kNoOffset = 0;

// How many of the tile's steps hold so many numbers.
int64_t steps_for(const Tile& tile, int64_t depth);

class Panels {
 public:
  // A step is four bytes of a column.
  Panels(const Isa& isa, const Tile& tile, int64_t columns, int64_t steps);

  const Tile& tile() const { return *tile_; }
  int64_t columns() const { return columns_; }
  int64_t steps() const { return steps_; }
  int64_t count() const { return count_; }
  // The first column of a panel. One past the last gives the number of columns.
  int64_t start(int64_t panel) const { return panel == count_ ? columns_ : panel * width_; }
  int64_t width(int64_t panel) const { return start(panel + 1) - start(panel); }
  int64_t byte_size() const { return round_up(columns_, tile_->lanes) * steps_ * 4; }

  // `from` points at the panel's first column, and may be unaligned. Strides count steps; one of the two must be 1.
  void pack_panel(int64_t panel, const void* from, int64_t column_stride, int64_t step_stride, std::byte* packed) const;
  void pack(const void* from, int64_t column_stride, int64_t step_stride, std::byte* packed) const;

  // The arguments for panels [first, last). The caller adds the rows, and points `c` and `bias` at their first column.
  TileArgs args(const std::byte* packed, int64_t first, int64_t last) const;
  // c = a * packed + bias, for float rows that are `a_stride` elements apart.
  void multiply(const float* a, int64_t a_stride, int64_t rows, const std::byte* packed, const float* bias, float* c,
                int64_t c_stride) const;

 private:
  const Isa* isa_;
  const Tile* tile_;
  int64_t columns_, steps_, width_, count_;
};

}  // namespace ulna::cpu
