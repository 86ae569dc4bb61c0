// The register tile under every matrix product. A `Dot` gives the step that differs by type and instruction set, and
// may override what is in `PlainDot`:
//
//   using Sums = Floats or Integers;
//   static constexpr Operands kOperands;
//   static Raw step(Raw sum, Raw a, Raw b);   a holds the same four bytes in every lane
//   static void add_row(Raw (&sums)[width], Raw (&a)[kSteps], Raw (&b)[kSteps][width]);   optional: a whole row at once
//   static void start(Raw (&sums)[rows][width], const TileArgs&, row, column);            optional: it scales, with no
//   bias
#pragma once

#include "backends/cpu/vector/narrow.h"

namespace ulna::cpu::ULNA_SET {

// The compiler's own vectors. In Highway's wrappers, g++ 12 keeps an array of integer sums on the stack.
using RawFloats = float __attribute__((vector_size(4 * kLanes)));
using RawIntegers = uint32_t __attribute__((vector_size(4 * kLanes)));
ULNA_INLINE RawFloats raw(F32 v) { return v.raw; }
ULNA_INLINE RawIntegers raw(I32 v) { return reinterpret_cast<RawIntegers>(v.raw); }
ULNA_INLINE F32 wrapped(RawFloats v) { return F32{v}; }
ULNA_INLINE I32 wrapped(RawIntegers v) { return I32{reinterpret_cast<decltype(I32::raw)>(v)}; }

struct PlainDot {
  static constexpr int kSteps = 1;  // Taken at once.
  static constexpr int kSpare = 0;  // Registers that a step needs for itself.
  static constexpr int kPanelVectors = kRegisters == 16 ? 2 : 4;
  // A last panel of one vector would be bound by its loads, so it joins the one before where there is room.
  static constexpr int kWidestPanelVectors = kRegisters == 16 ? 3 : 4;
  // Each row takes an address register.
  static constexpr int kMostRows = 8;
};
inline constexpr int kMostRows = PlainDot::kMostRows;
// In weights. The hardware's own prefetching stops at each page's end.
inline constexpr int kPrefetchDistance = 512;

// Fetches the weights that come next, a few bytes with each step. All at once they would outrun the memory.
struct Lookahead {
  const std::byte* next;
  int64_t pace;
};

template <class Dot>
constexpr int tile_rows(int vectors) {
  const int rows = (kRegisters - Dot::kSteps * (vectors + 1) - Dot::kSpare) / vectors;
  return rows < 1 ? 1 : rows < Dot::kMostRows ? rows : Dot::kMostRows;
}

// Stores sums, floats with their residual and bounds. `last` tells how much of each row's last vector is there.
template <class Raw, int kRows, int kWidth, class Extent>
ULNA_INLINE void store_tile(Raw (&sums)[kRows][kWidth], const TileArgs& args, int64_t first, Extent last) {
  using Sums = hn::DFromV<decltype(wrapped(Raw()))>;
  const int64_t stride = args.c_stride;
  const auto for_each_sum = [&](auto* place, const auto& visit) ULNA_LAMBDA {
    ULNA_UNROLL for (int r = 0; r < kRows; ++r, place += stride) {
      ULNA_UNROLL for (int v = 0; v < kWidth - 1; ++v) visit(sums[r][v], place + v * kLanes, Whole{});
      visit(sums[r][kWidth - 1], place + (kWidth - 1) * kLanes, last);
    }
  };
  auto* c = static_cast<hn::TFromD<Sums>*>(args.c) + first;
  if constexpr (hwy::IsSame<Raw, RawFloats>()) {
    if (args.residual)
      for_each_sum(args.residual + first,
                   [](Raw& sum, const float* from, auto extent) ULNA_LAMBDA { sum += raw(load(from, extent)); });
    if (const float low = args.low; low > -kInfinity)
      for_each_sum(c, [&](Raw& sum, float*, auto) ULNA_LAMBDA { sum = raw(at_least(wrapped(sum), splat(low))); });
    if (const float high = args.high; high < kInfinity)
      for_each_sum(c, [&](Raw& sum, float*, auto) ULNA_LAMBDA { sum = raw(at_most(wrapped(sum), splat(high))); });
  }
  for_each_sum(c, [](Raw sum, auto* to, auto extent) ULNA_LAMBDA { store(Sums(), wrapped(sum), to, extent); });
}

template <class Raw, int kRows, int kWidth>
ULNA_INLINE void store_tile_at(Raw (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  const int64_t last = args.columns - column - (kWidth - 1) * kLanes;
  // With mask registers, one copy of the code serves both.
  if constexpr (kLanes == 16)
    store_tile(sums, args, row * args.c_stride + column, Part{smaller<int64_t>(last, kLanes)});
  else if (last >= kLanes) [[likely]]
    store_tile(sums, args, row * args.c_stride + column, Whole{});
  else
    store_tile(sums, args, row * args.c_stride + column, Part{last});
}

template <int kRows, int kWidth>
ULNA_INLINE void scale_tile(RawFloats (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
    const RawFloats scale = raw(load(args.scales.by_column + column + v * kLanes));
    const F32 bias = load(args.late_bias + column + v * kLanes);
    ULNA_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] =
        raw(hn::MulAdd(wrapped(sums[r][v] * scale), splat(args.scales.by_row[row + r]), bias));
  }
}

template <int kRows, int kWidth>
ULNA_INLINE void rescale_tile(RawIntegers (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  F32 scaled[kRows * kWidth];
  ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) scaled[i] =
      hn::ConvertTo(Floats(), wrapped(sums[i / kWidth][i % kWidth]));
  scale_sums(scaled, *args.rescaling, [&](int i) ULNA_LAMBDA { return args.channel + column + i % kWidth * kLanes; });
  uint8_t* c = static_cast<uint8_t*>(args.c) + row * args.c_stride + column;
  store_bytes<kWidth>(scaled, *args.rescaling,
                      [&](int i) ULNA_LAMBDA { return c + i / kWidth * args.c_stride + i % kWidth * kLanes; });
}

// Everything that follows the sums.
template <bool kIsScaled = false, int kRows, int kWidth>
ULNA_INLINE void finish_tile(RawFloats (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  if constexpr (kIsScaled) scale_tile(sums, args, row, column);
  store_tile_at(sums, args, row, column);
}

template <bool kIsScaled = false, int kRows, int kWidth>
ULNA_INLINE void finish_tile(RawIntegers (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  for (int i = 0; i < args.zero_term_count; ++i) {
    const auto [by_row, by_column] = args.zero_terms[i];
    ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
      const RawIntegers factor = raw(splat(by_row[row + r]));
      ULNA_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] +=
          factor * raw(load(Integers(), by_column + column + v * kLanes));
    }
  }
  if (args.rescaling) return rescale_tile(sums, args, row, column);
  if (!args.scales.by_column) return store_tile_at(sums, args, row, column);
  RawFloats reals[kRows][kWidth];
  ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) reals[i / kWidth][i % kWidth] =
      raw(hn::ConvertTo(Floats(), wrapped(sums[i / kWidth][i % kWidth])));
  finish_tile<true>(reals, args, row, column);
}

// Where a tile's floats and their residual are not in the cache, they arrive while it sums.
template <int kRows, int kWidth>
ULNA_INLINE void fetch_results(const TileArgs& args, int64_t row, int64_t column) {
  const auto fetch = [&](const float* from) ULNA_LAMBDA {
    from += row * args.c_stride + column;
    ULNA_UNROLL for (int r = 0; r < kRows; ++r, from += args.c_stride) {
      ULNA_UNROLL for (int i = 0; i < kWidth * kLanes; i += 16) __builtin_prefetch(from + i);
    }
  };
  if (args.residual) fetch(args.residual);
  fetch(static_cast<const float*>(args.c));
}

// kPanels neighbouring panels of kVectors each, by kRows rows.
template <class Dot, int kRows, int kVectors, int kPanels = 1>
ULNA_INLINE void multiply_tile(const TileArgs& args, int64_t row, int64_t column, Lookahead& ahead) {
  using Element = hn::TFromD<typename Dot::Sums>;
  constexpr int kWidth = kVectors * kPanels;
  constexpr int kSteps = Dot::kSteps;
  const typename Dot::Sums d;
  using Raw = decltype(raw(hn::Zero(d)));
  const int64_t depth = args.taps * args.steps;
  const Element* weights = reinterpret_cast<const Element*>(args.weights) + column * depth;
  const int64_t panel_size = depth * kVectors * kLanes;
  if (args.fetches_results) fetch_results<kRows, kWidth>(args, row, column);

  Raw sums[kRows][kWidth];
  constexpr bool kStartsItself = requires { Dot::start(sums, args, row, column); };
  if constexpr (kStartsItself) Dot::start(sums, args, row, column);
  ULNA_UNROLL for (int v = 0; v < kWidth && !kStartsItself; ++v) {
    const Raw bias = args.bias ? raw(load(d, static_cast<const Element*>(args.bias) + column + v * kLanes)) : Raw{};
    ULNA_UNROLL for (int r = 0; r < kRows; ++r) sums[r][v] = bias;
  }
  int64_t rows[kRows];
  ULNA_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = args.row_offsets[row + r];

  const int64_t* tap = args.tap_offsets;
  do {
    const std::byte* step = args.a + *tap;
    const std::byte* end = step + 4 * args.steps;
    do {
      Raw b[kSteps][kWidth];
      ULNA_UNROLL for (int i = 0; i < kSteps * kWidth; ++i) {
        const int v = i % kWidth;
        const Element* from = weights + v / kVectors * panel_size + (i / kWidth * kVectors + v % kVectors) * kLanes;
        b[i / kWidth][v] = raw(load(d, from));
        if (v % kVectors * kLanes % 16 == 0 && kPanels > 1) __builtin_prefetch(from + kPrefetchDistance);
      }
      if constexpr (kPanels == 1) __builtin_prefetch(ahead.next += ahead.pace, 0, 2);
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
        Raw a[kSteps];
        if constexpr (kSteps > 1) keep_opaque(rows[r]);
        ULNA_UNROLL for (int s = 0; s < kSteps; ++s) {
          Element bits;
          __builtin_memcpy(&bits, step + rows[r] + 4 * s, sizeof bits);
          a[s] = raw(hn::Set(d, bits));
        }
        if constexpr (requires { Dot::add_row(sums[r], a, b); }) {
          Dot::add_row(sums[r], a, b);
        } else {
          ULNA_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] = Dot::step(sums[r][v], a[0], b[0][v]);
        }
      }
      weights += kSteps * kVectors * kLanes;
      step += 4 * kSteps;
      keep_opaque(step);
    } while (step != end);
  } while (++tap != args.tap_offsets + args.taps);

#if HWY_ARCH_X86
  // Or g++ carries each integer sum through the loop twice, once as each of the types that it is cast between.
  ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) asm volatile("" : "+v"(sums[i / kWidth][i % kWidth]));
#endif
  finish_tile<kStartsItself>(sums, args, row, column);
}

// How many rows to leave to smaller tiles though they would fill this one: those a little smaller are much faster than
// those of 1 or 2 rows, whose few sums wait for each other.
ULNA_INLINE int64_t spared_rows(int tile_rows, int64_t rows) {
  if (tile_rows > 8) return smaller(rows, (tile_rows - rows % tile_rows) % tile_rows * (tile_rows - 1));
  if (tile_rows != 6) return tile_rows == 5 && rows == 8 ? 5 : 0;
  return rows % 6 == 1 && rows > 12 ? 12 : rows % 6 == 2 || rows % 6 == 3 ? 6 : 0;
}

// All rows from `row` on, by one panel. What full tiles leave goes to smaller ones.
template <class Dot, int kVectors, int kRows = tile_rows<Dot>(kVectors)>
[[gnu::noinline]] void multiply_panel(const TileArgs& given, int64_t row, int64_t column, Lookahead ahead) {
  const TileArgs args = given;  // A copy, so that what follows from it is worked out once and not after each store.
  const int64_t spared = spared_rows(kRows, args.rows - row);
  for (const int64_t last = args.rows - spared - kRows; row <= last; row += kRows)
    multiply_tile<Dot, kRows, kVectors>(args, row, column, ahead);
  constexpr int kFewer = kRows == 6 || kRows > 8 ? kRows - 1 : kRows > 4 ? 4 : kRows > 2 ? 2 : 1;
  if constexpr (kRows > 1)
    if (row < args.rows) multiply_panel<Dot, kVectors, kFewer>(given, row, column, ahead);
}

template <class Dot, int kVectors = Dot::kWidestPanelVectors>
ULNA_INLINE void multiply_last_panel(const TileArgs& args, int64_t column, Lookahead ahead) {
  if constexpr (kVectors > 1)
    if (args.columns - column <= (kVectors - 1) * kLanes)
      return multiply_last_panel<Dot, kVectors - 1>(args, column, ahead);
  multiply_panel<Dot, kVectors>(args, 0, column, ahead);
}

template <class Dot>
void multiply(const TileArgs& args) {
  constexpr int kPanelVectors = Dot::kPanelVectors;
  constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
  // One row alone needs several panels to keep eight sums in flight.
  constexpr int kTogether = 8 / kPanelVectors;
  const int64_t full_panels = args.columns == args.panels * kPanelWidth ? args.panels : args.panels - 1;
  const int64_t depth = args.taps * args.steps;
  const int64_t panel_bytes = depth * kPanelWidth * 4;
  // A step can fetch one cache line at most.
  const auto tiles =
      static_cast<uint32_t>((args.rows + tile_rows<Dot>(kPanelVectors) - 1) / tile_rows<Dot>(kPanelVectors));
  const int64_t pace =
      smaller<int64_t>((args.upcoming ? args.upcoming_per_step : kPanelWidth * 4) * Dot::kSteps / tiles + 1, 64);
  const auto after = [&](int64_t panel) {
    return Lookahead{args.upcoming ? args.upcoming : args.weights + (panel + 1) * panel_bytes, pace};
  };
  Lookahead unused = {};
  int64_t panel = 0;
  for (; args.rows == 1 && panel + kTogether <= full_panels; panel += kTogether)
    multiply_tile<Dot, 1, kPanelVectors, kTogether>(args, 0, panel * kPanelWidth, unused);
  for (; panel < full_panels; ++panel) multiply_panel<Dot, kPanelVectors>(args, 0, panel * kPanelWidth, after(panel));
  if (panel < args.panels) multiply_last_panel<Dot>(args, panel * kPanelWidth, after(panel));
}

// For so few columns that a vector across them would be nearly empty. Each column is a panel, and the vectors run along
// the sum.
template <class Dot, int kRows = kMostRows>
void multiply_along(const TileArgs& args, int64_t row = 0) {
  using Element = hn::TFromD<typename Dot::Sums>;
  const typename Dot::Sums d;
  for (; row + kRows <= args.rows; row += kRows) {
    const auto* weights = reinterpret_cast<const Element*>(args.weights);
    for (int64_t column = 0; column < args.columns; ++column) {
      decltype(raw(hn::Zero(d))) sums[kRows] = {};
      const std::byte* rows[kRows];
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = args.a + args.row_offsets[row + r];
      for (int64_t tap = 0; tap < args.taps; ++tap, weights += args.steps) {
        for_vectors(args.steps, [&, first = args.tap_offsets[tap]](int64_t step, auto extent) ULNA_LAMBDA {
          const auto b = raw(load(d, weights + step, extent));
          int64_t offset = first + 4 * step;
          keep_opaque(offset);
          ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
            sums[r] = Dot::step(sums[r], raw(load(d, reinterpret_cast<const Element*>(rows[r] + offset), extent)), b);
          }
        });
      }
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
        decltype(raw(hn::Zero(d))) total[1][1] = {{raw(hn::SumOfLanes(d, wrapped(sums[r])))}};
        if (args.bias) total[0][0] += raw(hn::Set(d, static_cast<const Element*>(args.bias)[column]));
        store_tile(total, args, (row + r) * args.c_stride + column, Part{1});
      }
    }
  }
  if constexpr (kRows > 1) multiply_along<Dot, 1>(args, row);
}

// For a single panel of up to three half vectors. Each column has two lanes, which take the even and the odd steps.
template <class Dot, int kHalves, int kRows = tile_rows<Dot>(kHalves)>
[[gnu::noinline]] void multiply_halves(const TileArgs& given, int64_t row) {
  using Element = hn::TFromD<typename Dot::Sums>;
  const TileArgs args = given;
  const typename Dot::Sums d;
  using Raw = decltype(raw(hn::Zero(d)));
  for (; row + kRows <= args.rows; row += kRows) {
    if (args.fetches_results) fetch_results<kRows, (kHalves + 1) / 2>(args, row, 0);
    Raw sums[kRows][kHalves] = {};
    int64_t rows[kRows];
    ULNA_UNROLL for (int r = 0; r < kRows; ++r) rows[r] = args.row_offsets[row + r];
    const auto* weights = reinterpret_cast<const Element*>(args.weights);
    for (int64_t tap = 0; tap < args.taps; ++tap) {
      const std::byte* step = args.a + args.tap_offsets[tap];
      const std::byte* end = step + 4 * args.steps;
      do {
        Raw b[kHalves];
        ULNA_UNROLL for (int v = 0; v < kHalves; ++v, weights += kLanes) b[v] = raw(load(d, weights));
        ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
          uint64_t bits = 0;
          __builtin_memcpy(&bits, step + rows[r], sizeof bits);
          const Raw a = raw(hn::BitCast(d, hn::Set(hn::ScalableTag<uint64_t>(), bits)));
          ULNA_UNROLL for (int v = 0; v < kHalves; ++v) sums[r][v] = Dot::step(sums[r][v], a, b[v]);
        }
        step += 8;
        keep_opaque(step);
      } while (step != end);
    }
    Raw totals[kRows][(kHalves + 1) / 2];
    ULNA_UNROLL for (int v = 0; v < kHalves; v += 2) {
      const Raw bias = args.bias ? raw(load(d, static_cast<const Element*>(args.bias) + v / 2 * kLanes)) : Raw{};
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
        const auto low = wrapped(sums[r][v]), high = wrapped(sums[r][smaller(v + 1, kHalves - 1)]);
        totals[r][v / 2] = raw(hn::ConcatEven(d, high, low)) + raw(hn::ConcatOdd(d, high, low)) + bias;
      }
    }
    finish_tile(totals, args, row, 0);
  }
  if constexpr (kRows > 1)
    if (row < args.rows) multiply_halves<Dot, kHalves, kRows / 4 + (kRows < 4)>(given, row);
}

template <class Dot>
constexpr Tile make_halved_tile() {
  const auto function = [](const TileArgs& args) {
    (args.columns * 2 <= kLanes ? multiply_halves<Dot, 1>
     : args.columns <= kLanes   ? multiply_halves<Dot, 2>
                                : multiply_halves<Dot, 3>)(args, 0);
  };
  return {Dot::kOperands, kLanes / 2, 3, 3, kMostRows, function, 2};
}

template <class Dot>
inline constexpr Tile kHalvedTile = make_halved_tile<Dot>();

// Narrower vectors leave little empty.
template <class Dot>
constexpr Tile with_halved(Tile tile) {
  if constexpr (kLanes == 16) tile.halved = &kHalvedTile<Dot>;
  return tile;
}

template <class Dot>
constexpr Tile make_tile(void (*function)(const TileArgs&) = multiply<Dot>) {
  return {Dot::kOperands, kLanes, Dot::kPanelVectors, Dot::kWidestPanelVectors, tile_rows<Dot>(Dot::kPanelVectors),
          function};
}

template <class Dot>
constexpr Tile make_narrow_tile() {
  return {Dot::kOperands, 1, 1, 1, kMostRows, [](const TileArgs& args) { multiply_along<Dot>(args); }};
}

}  // namespace ulna::cpu::ULNA_SET
