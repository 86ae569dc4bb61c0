// A tile of words gets its numbers without their zero points. A tile of bytes takes them off afterwards:
//   Σ (a - a0)(b - b0) = Σ ab - b0 Σ a - a0 Σ (b - b0)
#include "backends/cpu/byte_panels.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/weights.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {
namespace {

Panels panels_for(const Isa& isa, int64_t columns, int64_t depth) {
  const Tile& tile = Weights::choose_tile(isa, DType::u8, {1, columns, 1, depth, 0});
  return {isa, tile, columns, steps_for(tile, depth)};
}

int64_t padded(int64_t bytes) { return round_up(bytes + 4 * kPadding, 64); }

}  // namespace

// Lines in the tile's form, and for each its zero point and sum in that form.
struct BytePanels::Staged {
  std::byte* operands;
  int32_t *zeros, *sums;
  std::byte* rest;
};

BytePanels::BytePanels(const Isa& isa, int64_t columns, int64_t depth)
    : isa_(&isa),
      depth_(depth),
      panels_(panels_for(isa, columns, depth)),
      lists_at_(round_up(panels_.byte_size() + kWeightOverreach, 64)),
      list_size_(padded(4 * columns)) {}

int64_t BytePanels::scratch_size(int64_t lines) const {
  return padded(lines * panels_.steps() * 4) + 2 * padded(4 * lines) +
         std::max(padded(lines * std::max<int64_t>(depth_, 4)), padded(8 * lines) + list_size_);
}

BytePanels::Staged BytePanels::stage(const ByteLines& lines, DType as, bool wants_sums, std::byte* scratch) const {
  const int64_t count = lines.count;
  const int64_t line_size = panels_.steps() * 4;
  const size_t zeros_at = padded(count * line_size);
  const size_t sums_at = zeros_at + padded(4 * count);
  const Staged staged = {scratch, at<int32_t>(scratch, zeros_at), at<int32_t>(scratch, sums_at),
                         scratch + sums_at + padded(4 * count)};
  if (lines.are_transposed)
    isa_->columns.transpose_bytes(lines.bytes, lines.stride, staged.rest, depth_, depth_, count);
  const std::byte* from = lines.are_transposed ? staged.rest : lines.bytes;
  const int64_t stride = lines.are_transposed ? depth_ : lines.stride;

  const bool as_words = tile().operands == Operands::words;
  const bool has_one_zero = lines.zeros.size() == 1;
  const bool are_full = depth_ * (as_words ? 2 : 1) == line_size;
  const int32_t shift = lines.dtype == as ? 0 : as == DType::u8 ? 128 : -128;
  const int64_t at_once = are_full && stride == depth_ && (has_one_zero || !as_words) ? count : 1;
  if (!are_full) std::memset(scratch, 0, count * line_size);
  for (int64_t line = 0; line < count; line += at_once) {
    if (as_words)
      isa_->conversions.to_words(from + line * stride, lines.dtype, at<int16_t>(scratch, line * line_size),
                                 at_once * depth_, lines.zeros[has_one_zero ? 0 : line]);
    else
      isa_->conversions.flip_bytes(from + line * stride, scratch + line * line_size, at_once * depth_, shift & 0x80);
  }
  if (as_words) return staged;

  for (int64_t line = 0; line < count; ++line) staged.zeros[line] = lines.zeros[has_one_zero ? 0 : line] + shift;
  if (!wants_sums) return staged;
  auto* sums = at<float>(staged.rest, 0);
  const int32_t flip = as == DType::i8 ? 0x80 : 0;
  isa_->rows.fold_byte_rows(Fold::sum, {at<uint8_t>(scratch, 0), flip, flip, 1}, count, line_size, sums);
  std::copy_n(sums, count, staged.sums);
  return staged;
}

void BytePanels::pack(const ByteLines& columns, std::byte* packed, std::byte* scratch) const {
  const Staged staged = stage(columns, DType::i8, true, scratch);
  panels_.pack(staged.operands, panels_.steps(), 1, packed);
  auto* minus_sums = at<int32_t>(packed, lists_at_);
  auto* minus_zeros = at<int32_t>(packed, lists_at_ + list_size_);
  std::memset(minus_sums, 0, 2 * list_size_);
  for (int64_t i = 0; i < columns.count && tile().operands != Operands::words; ++i) {
    minus_sums[i] = staged.zeros[i] * static_cast<int32_t>(depth_) - staged.sums[i];
    minus_zeros[i] = -staged.zeros[i];
  }
}

void BytePanels::multiply(const ByteLines& rows, const std::byte* packed, const TileArgs& result,
                          std::byte* scratch) const {
  const int64_t columns = panels_.columns();
  const auto* minus_sums = reinterpret_cast<const int32_t*>(packed + lists_at_);
  const auto* minus_zeros = reinterpret_cast<const int32_t*>(packed + lists_at_ + list_size_);
  const bool has_column_zeros = std::reduce(minus_zeros, minus_zeros + columns, 0, std::bit_or()) != 0;
  const Staged staged =
      stage(rows, tile().operands == Operands::signed_bytes ? DType::i8 : DType::u8, has_column_zeros, scratch);
  auto* offsets = at<int64_t>(staged.rest, 0);
  for (int64_t row = 0; row < rows.count; ++row) offsets[row] = row * panels_.steps() * 4;

  TileArgs args = panels_.args(packed, 0, panels_.count());
  args.a = staged.operands;
  args.row_offsets = offsets;
  args.rows = rows.count;
  args.bias = result.bias;
  args.c = result.c;
  args.c_stride = result.c_stride;
  args.scales = result.scales;
  args.late_bias = result.late_bias;
  args.rescaling = result.rescaling;
  RowsAndColumns<int32_t> terms[2];
  args.zero_terms = terms;
  if (has_column_zeros) terms[args.zero_term_count++] = {staged.sums, minus_zeros};
  if (tile().operands != Operands::words && rows.zeros.size() > 1) {
    terms[args.zero_term_count++] = {staged.zeros, minus_sums};
  } else if (tile().operands != Operands::words) {
    // A term that is the same in all rows costs nothing as a bias.
    auto* bias = at<int32_t>(staged.rest, padded(8 * rows.count));
    const auto* given = static_cast<const int32_t*>(result.bias);
    for (int64_t i = 0, zero = staged.zeros[0]; i < columns; ++i)
      bias[i] = static_cast<int32_t>(zero * minus_sums[i] + (given ? given[i] : 0));
    args.bias = bias;
  }
  tile().multiply(args);
}

}  // namespace ulna::cpu
