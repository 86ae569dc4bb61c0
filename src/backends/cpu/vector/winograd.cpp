// The transforms of Winograd's F(4 x 4, 3 x 3), which evaluate at 0, ±kNear, ±kFar and infinity. Interpolation's
// divisors are all left to the output.
#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {
namespace {

// These points round several times less than the usual ±1 and ±2.
struct Real {
  using Operand = float;
  using Sum = float;
  static constexpr double kNear = 0.625, kFar = 1.5, kUnit = 1;
};

// Exact. Inputs grow up to 100 times and weights 49, which fits a word. Each axis leaves a factor of kUnit in the
// sums, which may wrap: of 576, the 9 can be undone modulo 2^32, and the 64 costs six bits.
struct Whole16 {
  using Operand = int16_t;
  using Sum = int32_t;
  static constexpr double kNear = 1, kFar = 2, kUnit = 24;
};

template <class T>
using VectorOf = hn::Vec<hn::ScalableTag<T>>;

// These take constants, so that for integers most multiplications fold away.
template <class V>
ULNA_INLINE V times(double factor, V x) {
  using T = hn::TFromV<V>;
  if (!hwy::IsFloat<T>() && (factor == 1 || factor == 2)) return factor == 1 ? x : x + x;
  return x * hn::Set(hn::DFromV<V>(), static_cast<T>(hwy::IsFloat<T>() ? factor : __builtin_round(factor)));
}
template <class V>
ULNA_INLINE V add_times(V y, double factor, V x) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>())
    return hn::MulAdd(splat(static_cast<float>(factor)), x, y);
  else
    return y + times(factor, x);
}
template <class V>
ULNA_INLINE V sub_times(V y, double factor, V x) {
  if constexpr (hwy::IsFloat<hn::TFromV<V>>())
    return hn::NegMulAdd(splat(static_cast<float>(factor)), x, y);
  else
    return y - times(factor, x);
}

template <class Extent>
ULNA_INLINE F32 finished(F32 sum, const WinogradResult& result, int64_t at, Extent extent) {
  if (result.residual) sum = sum + load(result.residual + at, extent);
  return clamp(sum, splat(result.low), splat(result.high));
}

template <class Kind>
struct Transforms : Kind {
  using Kind::kFar, Kind::kNear, Kind::kUnit;
  using Operand = typename Kind::Operand;
  using Sum = typename Kind::Sum;
  static constexpr bool kIsReal = hwy::IsFloat<Sum>();
  static constexpr int kOperandLanes = HWY_LANES(Operand);
  static constexpr double kNear2 = kNear * kNear, kFar2 = kFar * kFar;

  // Both call put(index, value).
  template <class V, class Put>
  ULNA_INLINE static void spread_input(const V (&d)[6], const Put& put) {
    const V near_even = sub_times(d[4], kFar2, d[2]);
    const V near_odd = sub_times(d[3], kFar2, d[1]);
    const V far_even = sub_times(d[4], kNear2, d[2]);
    const V far_odd = sub_times(d[3], kNear2, d[1]);
    put(0, sub_times(near_even, kNear2, sub_times(d[2], kFar2, d[0])));
    put(1, add_times(near_even, kNear, near_odd));
    put(2, sub_times(near_even, kNear, near_odd));
    put(3, add_times(far_even, kFar, far_odd));
    put(4, sub_times(far_even, kFar, far_odd));
    put(5, sub_times(sub_times(d[5], kFar2, d[3]), kNear2, near_odd));
  }

  template <class V, class Put>
  ULNA_INLINE static void gather_output(const V (&m)[6], const Put& put) {
    constexpr double kNearShare = kUnit / (2 * kNear2 * (kNear2 - kFar2));
    constexpr double kFarShare = kUnit / (2 * kFar2 * (kFar2 - kNear2));
    const V near_sum = times(kNearShare, m[1] + m[2]);
    const V near_gap = times(kNearShare * kNear, m[1] - m[2]);
    const V far_sum = times(kFarShare, m[3] + m[4]);
    const V far_gap = times(kFarShare * kFar, m[3] - m[4]);
    put(0, add_times(near_sum + far_sum, kUnit / (kNear2 * kFar2), m[0]));
    put(1, near_gap + far_gap);
    put(2, add_times(times(kNear2, near_sum), kFar2, far_sum));
    put(3, add_times(add_times(kIsReal ? m[5] : times(kUnit, m[5]), kNear2, near_gap), kFar2, far_gap));
  }

  template <class V>
  ULNA_INLINE static void spread_weights(V first, V second, V third, Operand* to, int64_t plane_stride) {
    const V near_even = add_times(first, kNear2, third);
    const V far_even = add_times(first, kFar2, third);
    const V all[6] = {first,
                      add_times(near_even, kNear, second),
                      sub_times(near_even, kNear, second),
                      add_times(far_even, kFar, second),
                      sub_times(far_even, kFar, second),
                      third};
    ULNA_UNROLL for (int x = 0; x < 6; ++x) store(hn::ScalableTag<Operand>(), all[x], to + x * plane_stride);
  }

  template <bool kIsInside>
  static void input_as(const WinogradTile& given, const Operand* image, int64_t corner) {
    const WinogradTile tile = given;
    const hn::ScalableTag<Operand> d;
    for_vectors<kOperandLanes>(tile.channels, [&](int64_t channel, auto extent) ULNA_LAMBDA {
      VectorOf<Operand> half[6][6];
      for (int y = 0; y < 6; ++y) {
        const bool has_row = y >= tile.first_row && y < tile.last_row;
        const int64_t row = corner + y * tile.row_stride + channel;
        VectorOf<Operand> pixels[6];
        ULNA_UNROLL for (int x = 0; x < 6; ++x) {
          const bool has_pixel = kIsInside || (has_row && x >= tile.first_column && x < tile.last_column);
          pixels[x] = has_pixel ? load(d, image + (row + x * tile.pixel_stride), extent) : hn::Zero(d);
        }
        spread_input(pixels, [&](int x, auto value) ULNA_LAMBDA { half[x][y] = value; });
      }
      Operand* to = static_cast<Operand*>(tile.planes) + channel;
      for (int x = 0; x < 6; ++x, to += tile.plane_stride)
        spread_input(half[x], [&](int y, auto value) ULNA_LAMBDA { store(d, value, to + 6 * y * tile.plane_stride); });
    });
  }

  static void input(const WinogradTile& tile, const void* image, int64_t corner) {
    const bool is_inside = tile.last_row - tile.first_row == 6 && tile.last_column - tile.first_column == 6;
    (is_inside ? input_as<true> : input_as<false>)(tile, static_cast<const Operand*>(image), corner);
  }

  static void weights(int row, const void* filters, int64_t tap_stride, int64_t count, void* planes,
                      int64_t plane_stride) {
    const hn::ScalableTag<Operand> d;
    const auto* from = static_cast<const Operand*>(filters);
    const auto spread = [&](const auto& column) ULNA_LAMBDA {
      for (int64_t i = 0; i < count; i += kOperandLanes)
        spread_weights(column(from + i), column(from + tap_stride + i), column(from + 2 * tap_stride + i),
                       static_cast<Operand*>(planes) + i, plane_stride);
    };
    if (row == 0 || row == 5)
      return spread([&](const Operand* top) ULNA_LAMBDA { return load(d, top + (row == 0 ? 0 : 6 * tap_stride)); });
    const auto point = hn::Set(d, static_cast<Operand>((row <= 2 ? kNear : kFar) * (row % 2 == 1 ? 1 : -1)));
    const auto horner = [&](auto higher, const Operand* next) ULNA_LAMBDA {
      if constexpr (kIsReal)
        return hn::MulAdd(higher, point, load(d, next));
      else
        return higher * point + load(d, next);
    };
    spread([&](const Operand* top)
               ULNA_LAMBDA { return horner(horner(load(d, top + 6 * tap_stride), top + 3 * tap_stride), top); });
  }

  static bool output(const WinogradTile& given, const WinogradResult& wanted) {
    const WinogradTile tile = given;
    const WinogradResult result = wanted;
    const hn::ScalableTag<Sum> d;
    F32 poison = splat(0.0F);
    for_vectors(tile.channels, [&](int64_t channel, auto extent) ULNA_LAMBDA {
      VectorOf<Sum> half[4][6];
      const Sum* from = static_cast<const Sum*>(tile.planes) + channel;
      for (int x = 0; x < 6; ++x, from += tile.plane_stride) {
        VectorOf<Sum> m[6];
        ULNA_UNROLL for (int y = 0; y < 6; ++y) m[y] = load(d, from + 6 * y * tile.plane_stride);
        gather_output(m, [&](int y, auto value) ULNA_LAMBDA { half[y][x] = value; });
      }
      const auto bias = load(d, static_cast<const Sum*>(result.bias) + channel);
      F32 total = splat(0.0F);
      for (int y = 0; y < tile.last_row; ++y) {
        gather_output(half[y], [&](int x, auto value) ULNA_LAMBDA {
          if (x >= tile.last_column) return;
          const int64_t at = y * tile.row_stride + x * tile.pixel_stride + channel;
          if constexpr (kIsReal) {
            total = total + value;
            value = finished(value + bias, result, at, extent);
          } else {
            constexpr int32_t kInverseOfNine = 0x38e38e39;
            value = hn::ShiftRight<6>(value * splat(kInverseOfNine)) + bias;
          }
          store(d, value, static_cast<Sum*>(result.out) + at, extent);
        });
      }
      poison = hn::MulAdd(inside_or(total, splat(0.0F), extent), splat(0.0F), poison);
    });
    return hn::AllTrue(Floats(), poison == poison);
  }

  static constexpr WinogradTransforms kTable = {input, weights, output};
};

void line_input(const float* const* given, int64_t count, float* planes, int64_t plane_stride) {
  const float* const lines[6] = {given[0], given[1], given[2], given[3], given[4], given[5]};
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    F32 inputs[6];
    ULNA_UNROLL for (int y = 0; y < 6; ++y) inputs[y] = lines[y] ? load(lines[y] + i, extent) : splat(0.0F);
    Transforms<Real>::spread_input(
        inputs, [&](int y, F32 value) ULNA_LAMBDA { store(value, planes + y * plane_stride + i, extent); });
  });
}

void line_weights(const float* filters, int64_t taps, int64_t count, float* planes, int64_t plane_stride) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const auto tap = [&](int index)
                         ULNA_LAMBDA { return index < taps ? load(filters + index * count + i) : splat(0.0F); };
    Transforms<Real>::spread_weights(tap(0), tap(1), tap(2), planes + i, plane_stride);
  }
}

bool line_output(const WinogradTile& tile, const WinogradResult& result) {
  F32 poison = splat(0.0F);
  for_vectors(tile.channels, [&](int64_t channel, auto extent) ULNA_LAMBDA {
    F32 sums[6];
    ULNA_UNROLL for (int y = 0; y < 6; ++y) sums[y] =
        load(static_cast<const float*>(tile.planes) + y * tile.plane_stride + channel);
    const F32 bias = load(static_cast<const float*>(result.bias) + channel);
    Transforms<Real>::gather_output(sums, [&](int y, F32 sum) ULNA_LAMBDA {
      if (y >= tile.last_row) return;
      const int64_t at = y * tile.row_stride + channel;
      poison = hn::MulAdd(inside_or(sum, splat(0.0F), extent), splat(0.0F), poison);
      store(finished(sum + bias, result, at, extent), static_cast<float*>(result.out) + at, extent);
    });
  });
  return hn::AllTrue(Floats(), poison == poison);
}

}  // namespace

extern const WinogradRoutines kWinograd = {Transforms<Real>::kTable, Transforms<Whole16>::kTable, line_input,
                                           line_weights, line_output};

}  // namespace ulna::cpu::ULNA_SET
