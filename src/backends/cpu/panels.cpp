#include "backends/cpu/panels.h"

#include <cmath>
#include <cstring>

namespace ulna::cpu {
namespace {

template <size_t kBytes>
void copy_rows(const std::byte* from, int64_t from_stride, std::byte* to, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * kBytes, from + row * from_stride, kBytes);
}

}  // namespace

int64_t steps_for(const Tile& tile, int64_t depth) {
  const int64_t per_step = tile.operands == Operands::floats ? 1 : tile.operands == Operands::words ? 2 : 4;
  return round_up(ceil_div(depth, per_step), tile.steps_together);
}

Panels::Panels(const Isa& isa, const Tile& tile, int64_t columns, int64_t steps)
    : isa_(&isa), tile_(&tile), columns_(columns), steps_(steps), width_(int64_t{tile.lanes} * tile.panel_vectors) {
  const int64_t before_last = std::max<int64_t>(ceil_div(columns, tile.lanes) - tile.widest_panel_vectors, 0);
  count_ = ceil_div(before_last, tile.panel_vectors) + 1;
}

void Panels::pack_panel(int64_t panel, const void* from, int64_t column_stride, int64_t step_stride,
                        std::byte* packed) const {
  const int64_t columns = this->width(panel);
  const int64_t width = round_up(columns, tile_->lanes);
  const auto* source = static_cast<const std::byte*>(from);
  std::byte* to = packed + start(panel) * steps_ * 4;
  if (columns < width) std::memset(to, 0, width * steps_ * 4);
  if (const int64_t together = tile_->steps_together; together > 1) {
    for (int64_t step = 0; step < steps_; ++step)
      for (int64_t column = 0, first = step / together * width; column < columns; ++column)
        std::memcpy(to + ((first + column) * together + step % together) * 4,
                    source + (column * column_stride + step * step_stride) * 4, 4);
    return;
  }
  if (step_stride == 1 && width == 1) return copy_rows<4>(source, 4, to, steps_);
  if (step_stride == 1 && column_stride != 1)
    return isa_->conversions.transpose(from, column_stride, to, width, columns, steps_);
  if (columns == 16 && width == 16) return copy_rows<64>(source, step_stride * 4, to, steps_);
  for (int64_t step = 0; step < steps_; ++step)
    std::memcpy(to + step * width * 4, source + step * step_stride * 4, columns * 4);
}

void Panels::pack(const void* from, int64_t column_stride, int64_t step_stride, std::byte* packed) const {
  for (int64_t panel = 0; panel < count_; ++panel)
    pack_panel(panel, static_cast<const std::byte*>(from) + start(panel) * column_stride * 4, column_stride,
               step_stride, packed);
}

TileArgs Panels::args(const std::byte* packed, int64_t first, int64_t last) const {
  TileArgs args = {};
  args.tap_offsets = &kNoOffset;
  args.taps = 1;
  args.steps = steps_;
  args.weights = packed + start(first) * steps_ * 4;
  args.panels = last - first;
  args.columns = start(last) - start(first);
  args.low = -INFINITY;
  args.high = INFINITY;
  return args;
}

void Panels::multiply(const float* a, int64_t a_stride, int64_t rows, const std::byte* packed, const float* bias,
                      float* c, int64_t c_stride) const {
  // A tile needs something to sum.
  for (int64_t i = 0; steps_ == 0 && i < rows * columns_; ++i)
    c[i / columns_ * c_stride + i % columns_] = bias ? bias[i % columns_] : 0;
  if (steps_ == 0) return;
  constexpr int64_t kRowsAtOnce = 96;
  int64_t offsets[kRowsAtOnce];
  for (int64_t row = 0; row < std::min(rows, kRowsAtOnce); ++row) offsets[row] = row * a_stride * 4;
  TileArgs block = args(packed, 0, count_);
  block.row_offsets = offsets;
  block.bias = bias;
  block.c_stride = c_stride;
  for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
    block.a = reinterpret_cast<const std::byte*>(a + row * a_stride);
    block.rows = std::min(kRowsAtOnce, rows - row);
    block.c = c + row * c_stride;
    tile_->multiply(block);
  }
}

}  // namespace ulna::cpu
