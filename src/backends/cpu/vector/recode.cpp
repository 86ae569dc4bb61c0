// Other forms for the rows and columns of a float32 product.
#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {
namespace {

constexpr float kNan = __builtin_nanf("");
constexpr float kLargestBfloat = 0x1.fep127F;

// Calls visit(vector, index) along a row. A tap's last vector is filled with zeros, and the next tap starts inside it.
template <bool kScales, class Visit>
ULNA_INLINE void for_row(const RecodeArgs& args, int64_t row, const Visit& visit) {
  for (int64_t tap = 0, first = 0; tap < args.taps; ++tap, first += args.depth) {
    const auto* from = reinterpret_cast<const float*>(args.a + args.row_offsets[row] + args.tap_offsets[tap]);
    for_vectors(args.depth, [&](int64_t i, auto extent) ULNA_LAMBDA {
      const F32 x = load(from + i, extent);
      visit(kScales ? x * load(args.factors + first + i) : x, first + i);
    });
  }
}

// Near 1 / x^(1 / kRoot), for a positive x.
template <int kRoot>
ULNA_INLINE float inverse_power_of_two(float x) {
  const int exponent = smaller(__builtin_bit_cast(int, x) >> 23, 253) - 127;
  return __builtin_bit_cast(float, (127 - ((exponent + kRoot - 1) >> (kRoot - 1))) << 23);
}

// A row's sizes, once it is multiplied by `boost`: a power of two, which keeps its squares in range.
struct Size {
  float boost, squares, largest;

  bool is_finite() const { return squares < kInfinity; }
};

ULNA_INLINE Size size_of_row(const RecodeArgs& args, int64_t row) {
  // Taking turns halves the wait for each sum.
  F32 squares = splat(0.0F), other_squares = squares, peaks = squares;
  for_row<true>(args, row, [&](F32 x, int64_t) ULNA_LAMBDA {
    const F32 sum = hn::MulAdd(x, x, squares);
    squares = other_squares;
    other_squares = sum;
    peaks = hn::Max(peaks, hn::Abs(x));
  });
  const float largest = hn::GetLane(hn::MaxOfLanes(Floats(), peaks));
  if ((largest > 0x1p-40F && largest < 0x1p40F) || largest == 0) [[likely]]
    return {1, sum_of_lanes(squares + other_squares), largest};
  const float boost = inverse_power_of_two<1>(largest);
  squares = splat(0.0F);
  for_row<true>(args, row,
                [&](F32 x, int64_t) ULNA_LAMBDA { squares = hn::MulAdd(x * splat(boost), x * splat(boost), squares); });
  return {boost, sum_of_lanes(squares), largest * boost};
}

// Scales each row by a power of two to numbers near 1, and sums the products of each three's first two.
void to_pairs(const RecodeArgs& given) {
  static constexpr int32_t kIsFirst[18] = {-1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0, -1, 0, 0};
  const RecodeArgs args = given;
  const int64_t count = args.taps * args.depth;
  const float share = 1 / static_cast<float>(count);
  for (int64_t row = 0; row < args.rows; ++row) {
    const Size size = size_of_row(args, row);
    const bool is_plain = !size.is_finite() || size.largest == 0;
    const float factor = is_plain ? 1 : smaller(inverse_power_of_two<2>(size.squares * share) * size.boost, 0x1p126F);
    auto* to = reinterpret_cast<float*>(args.to + row * args.to_stride);
    for_row<true>(args, row, [&](F32 x, int64_t i) ULNA_LAMBDA { store(x * splat(factor), to + i); });
    ULNA_UNROLL for (int v = 0; v < 4; ++v) store(splat(0.0F), to + count + v * kLanes);
    args.scales[row] = size.largest == 0 && size.is_finite() ? 0 : 1 / factor;
    args.pair_sums[row] = size.is_finite() ? 0 : kNan;
  }
  for (int64_t row = 0; row < args.rows; ++row) {
    const auto* from = reinterpret_cast<const float*>(args.to + row * args.to_stride);
    F32 sums[3] = {splat(0.0F), splat(0.0F), splat(0.0F)};
    for (int64_t i = 0; i < count; i += 3 * kLanes) {
      ULNA_UNROLL for (int v = 0; v < 3; ++v) {
        const F32 is_first = hn::BitCast(Floats(), load(Integers(), kIsFirst + v * kLanes % 3));
        sums[v] = hn::MulAdd(load(from + i + v * kLanes) & is_first, load(from + i + v * kLanes + 1), sums[v]);
      }
    }
    args.pair_sums[row] += sum_of_lanes(sums[0] + sums[1] + sums[2]);
  }
}

ULNA_INLINE void store_low_words(I32 bits, uint16_t* to) {
  store(Narrow<uint16_t>(), hn::TruncateTo(Narrow<uint16_t>(), hn::BitCast(Narrow<uint32_t>(), bits)), to);
}

// Each row's length stays below the root of 2^31, so no product of two rows leaves the range of int32.
void to_fixed_point(const RecodeArgs& given) {
  const RecodeArgs args = given;
  const int64_t count = args.taps * args.depth;
  const float length = 46300 - __builtin_sqrtf(static_cast<float>(count)) / 2;  // Rounding adds to it.
  for (int64_t row = 0; row < args.rows; ++row) {
    const Size size = size_of_row(args, row);
    const float unit = larger(__builtin_sqrtf(size.squares) * (1 / length), size.largest * (1.0F / 32760));
    const F32 factor = splat(unit > 0 ? 1 / unit : 0);
    auto* to = reinterpret_cast<uint16_t*>(args.to + row * args.to_stride);
    for_row<true>(args, row, [&](F32 x, int64_t i) ULNA_LAMBDA {
      store_low_words(hn::BitCast(Integers(), hn::MulAdd(x * splat(size.boost), factor, splat(kRounder))), to + i);
    });
    to[count] = 0;
    args.scales[row] = size.is_finite() ? unit / size.boost : kNan;
  }
}

// To the nearest, in the high half of each lane. A NaN stays one.
ULNA_INLINE I32 to_bfloat(F32 x) {
  const I32 bits = hn::BitCast(Integers(), hn::IfThenElse(x == x, x, splat(kNan)));
  return (bits + splat(0x8000)) & splat(INT32_MIN >> 15);
}

constexpr int kGroup = 32;

// Each group of numbers is followed by what they left out, and so on.
template <int kParts>
void to_bfloats(const RecodeArgs& given) {
  const RecodeArgs args = given;
  const int64_t count = args.taps * args.depth;
  const int64_t groups = (count + kGroup - 1) / kGroup;
  for (int64_t row = 0; row < args.rows; ++row) {
    auto* to = reinterpret_cast<uint16_t*>(args.to + row * args.to_stride);
    if constexpr (kParts == 1) {
      for_row<false>(args, row,
                     [&](F32 x, int64_t i) ULNA_LAMBDA { store_low_words(hn::ShiftRight<16>(to_bfloat(x)), to + i); });
      ULNA_UNROLL for (int i = 0; i < kGroup; i += kLanes) store_low_words(splat(0), to + count + i);
    } else {
      // The row is gathered in its own place, and spread from the back.
      auto* gathered = reinterpret_cast<float*>(to);
      for_row<false>(args, row, [&](F32 x, int64_t i) ULNA_LAMBDA { store(x, gathered + i); });
      ULNA_UNROLL for (int i = 0; i < kGroup; i += kLanes) store(splat(0.0F), gathered + count + i);
      for (int64_t group = groups - 1; group >= 0; --group) {
        F32 rest[kGroup / kLanes];
        ULNA_UNROLL for (int v = 0; v < kGroup / kLanes; ++v) rest[v] = load(gathered + group * kGroup + v * kLanes);
        ULNA_UNROLL for (int i = 0; i < kParts * kGroup / kLanes; ++i) {
          F32& x = rest[i % (kGroup / kLanes)];
          // An infinity is left to the last part, which meets only the other side's first.
          const F32 finite = hn::IfThenZeroElse(hn::Abs(x) == splat(kInfinity),
                                                clamp(x, splat(-kLargestBfloat), splat(kLargestBfloat)));
          const I32 part = to_bfloat(i < (kParts - 1) * kGroup / kLanes ? finite : x);
          store_low_words(hn::ShiftRight<16>(part), to + group * kParts * kGroup + i * kLanes);
          x = x - hn::BitCast(Floats(), part);
        }
      }
    }
  }
}

void add_shares(const float* row, int64_t count, float* shares, float* peaks) {
  F32 squares = splat(0.0F), other_squares = squares;
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 sum = hn::MulAdd(load(row + i, extent), load(row + i, extent), squares);
    squares = other_squares;
    other_squares = sum;
  });
  const F32 factor = splat(1 / larger(sum_of_lanes(squares + other_squares), 0x1p-100F));
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 x = load(row + i, extent);
    store(hn::MulAdd(x * factor, x, load(shares + i)), shares + i);
    store(hn::Max(hn::Abs(x), load(peaks + i)), peaks + i);
  });
}

}  // namespace

extern const RecodeRoutines kRecoders = {
    {to_pairs, 3, 3, true},
    {to_fixed_point, 2, 1, true},
    {to_bfloats<1>, 2, 1, false},
    {{to_bfloats<1>, kGroup, 16, false}, {to_bfloats<2>, kGroup, 32, false}, {to_bfloats<3>, kGroup, 48, false}},
    add_shares};

}  // namespace ulna::cpu::ULNA_SET
