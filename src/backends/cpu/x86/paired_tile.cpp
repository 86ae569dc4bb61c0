// Winograd's inner product, for CPUs that add on other units than they multiply on. Of every three terms, two are
// (a0 + b1)(a1 + b0), less a0 a1 and b0 b1, which are summed beforehand for each row and for each column.
#include "backends/cpu/vector/tile.h"

namespace ulna::cpu::ULNA_SET {
namespace {

// The same operands, term by term.
struct UnpairedDot : PlainDot {
  using Sums = Floats;
  static constexpr Operands kOperands = Operands::floats;
  static constexpr int kPanelVectors = 2;
  static constexpr int kWidestPanelVectors = 3;
  static constexpr int kMostRows = 1;

  template <int kRows, int kWidth>
  ULNA_INLINE static void start(RawFloats (&sums)[kRows][kWidth], const TileArgs&, int64_t, int64_t) {
    ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) sums[i / kWidth][i % kWidth] = RawFloats{};
  }
  ULNA_INLINE static RawFloats step(RawFloats sum, RawFloats a, RawFloats b) {
    return raw(hn::MulAdd(wrapped(a), wrapped(b), wrapped(sum)));
  }
};

struct PairedDot : UnpairedDot {
  static constexpr int kSteps = 3;
  static constexpr int kSpare = 2;
  static constexpr int kMostRows = 10;

  template <int kRows, int kWidth>
  ULNA_INLINE static void start(RawFloats (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
    ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
      const RawFloats less = -raw(load(args.pair_sums.by_column + column + v * kLanes));
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = less - args.pair_sums.by_row[row + r];
    }
  }

  template <int kWidth>
  ULNA_INLINE static void add_row(RawFloats (&sums)[kWidth], RawFloats (&a)[3], RawFloats (&b)[3][kWidth]) {
    ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
#if HWY_TARGET <= HWY_AVX3
      // As text, since the registers suffice only in this order.
      RawFloats left, right;
      asm volatile("vaddps %3, %7, %1\n\tvaddps %4, %6, %2\n\tvfmadd231ps %5, %8, %0\n\tvfmadd231ps %2, %1, %0"
                   : "+v"(sums[v]), "=&v"(left), "=&v"(right)
                   : "v"(a[0]), "v"(a[1]), "v"(a[2]), "v"(b[0][v]), "v"(b[1][v]), "v"(b[2][v]));
#else
      sums[v] = step(step(sums[v], a[2], b[2][v]), a[0] + b[1][v], a[1] + b[0][v]);
#endif
    }
  }
};

void multiply_pairs(const TileArgs& args) {
  multiply<PairedDot>(args);
  // Pairing turns an infinity into NaN.
  for (int64_t row = 0; row < args.rows; ++row) {
    if (!__builtin_isnan(args.pair_sums.by_row[row])) continue;
    TileArgs one = args;
    one.row_offsets += row;
    one.rows = 1;
    one.c = static_cast<float*>(args.c) + row * args.c_stride;
    one.residual = args.residual ? args.residual + row * args.c_stride : nullptr;
    one.scales.by_row += row;
    multiply<UnpairedDot>(one);
  }
}

}  // namespace

extern const Tile kPairedTile = make_tile<PairedDot>(multiply_pairs);

}  // namespace ulna::cpu::ULNA_SET
