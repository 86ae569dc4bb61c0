// Transcendental functions on vectors, good to a few units in the last place. NaN and infinity pass through properly.
#pragma once

#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {

inline constexpr float kLog2E = 1.44269504F;

// Coefficients from the constant term up.
template <class... Rest>
ULNA_INLINE F32 polynomial(F32 x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return splat(first);
  else
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
}

// exp(x) = power * (1 + fraction)
struct Exponential {
  F32 power, fraction;
};

// x must lie in [-88.5, 88.3]. At the low end the power is 0.
ULNA_INLINE Exponential split_exp(F32 x, float extra_doublings = 0) {
  const F32 rounder = splat(kRounder + 127 + extra_doublings);
  const F32 biased = hn::MulAdd(x, splat(kLog2E), rounder);
  const F32 doublings = biased - rounder;
  // ln 2 in two parts, the first of which multiplies exactly.
  const F32 r = hn::MulAdd(doublings, splat(2.12194440e-4F), hn::MulAdd(doublings, splat(-0.693359375F), x));
  const F32 tail = polynomial(r, 0.49999999F, 0.16666521F, 0.041668389F, 0.0083687100F, 0.0013814613F);
  return {hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Integers(), biased))), hn::MulAdd(tail, r * r, r)};
}

// For x up to 88.
ULNA_INLINE F32 exp_of_small(F32 x) {
  const auto [power, fraction] = split_exp(at_least(x, splat(-88.0F)));
  return hn::MulAdd(power, fraction, power);
}

// The power is made one doubling short, since 2^128 is no float, though some results near it are.
ULNA_INLINE F32 exp(F32 x) {
  const auto [power, fraction] = split_exp(clamp(x, splat(-87.4F), splat(88.9F)), -1);
  return power * hn::MulAdd(fraction, splat(2.0F), splat(2.0F));
}

// For x up to 88.
ULNA_INLINE F32 expm1_of_small(F32 x) {
  const auto [power, fraction] = split_exp(at_least(x, splat(-88.0F)));
  return hn::MulAdd(power, fraction, power - splat(1.0F));
}

// 2^x = power * 2^rest
struct PowerOfTwo {
  F32 power, rest;
};

// x must lie in [-127, 128]. At the ends the power is 0 and infinite.
ULNA_INLINE PowerOfTwo split_exp2(F32 x) {
  const F32 rounder = splat(kRounder + 127);
  const F32 biased = x + rounder;
  return {hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Integers(), biased))), x - (biased - rounder)};
}

ULNA_INLINE F32 exp2_of_rest(F32 r) {
  return polynomial(r, 1.0F, 0.693146978F, 0.24022242F, 0.0555073376F, 0.009671518F, 0.00132647425F);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// These instructions need no bounds.
ULNA_INLINE F32 exp2_of_negative(F32 x) {
  const F32 rest = {_mm512_maskz_reduce_ps(0xffff, x.raw, 8)};
  return {_mm512_maskz_scalef_ps(0xffff, exp2_of_rest(rest).raw, (x - rest).raw)};
}
ULNA_INLINE F32 above_exp2(F32 x) { return exp2_of_negative(x) + splat(1.0F); }
#else
ULNA_INLINE F32 exp2_of_negative(F32 x) {
  const auto [power, rest] = split_exp2(at_least(x, splat(-127.0F)));
  return power * exp2_of_rest(rest);
}

// 1 + 2^x
ULNA_INLINE F32 above_exp2(F32 x) {
  const auto [power, rest] = split_exp2(clamp(x, splat(-127.0F), splat(128.0F)));
  return hn::MulAdd(power, exp2_of_rest(rest), splat(1.0F));
}
#endif

// Faster than `exp`, but its error grows to |x| units in the last place: for terms that then count for little.
ULNA_INLINE F32 exp_of_negative(F32 x) { return exp2_of_negative(x * splat(kLog2E)); }

// x / (1 + exp(-gate))
ULNA_INLINE F32 gated(F32 x, F32 gate) { return x / above_exp2(gate * splat(-kLog2E)); }
ULNA_INLINE F32 sigmoid(F32 x) { return gated(splat(1.0F), x); }

// exp(2x) - 1, as far as tanh(x) still changes. It keeps its accuracy near 0.
ULNA_INLINE F32 tanh_growth(F32 x) {
  const auto [power, r] = split_exp2(clamp(x, splat(-10.0F), splat(10.0F)) * splat(2 * kLog2E));
  const F32 series =
      polynomial(r, 0.693147188F, 0.240226498F, 0.0555035711F, 0.00961808256F, 0.00133908634F, 0.000154531629F);
  return hn::MulAdd(power * r, series, power - splat(1.0F));
}

ULNA_INLINE F32 tanh(F32 x) {
  const F32 grown = tanh_growth(x);
  return grown / (grown + splat(2.0F));
}

// tanh(x) * sigmoid(gate), by one division.
ULNA_INLINE F32 gated_tanh(F32 x, F32 gate) {
  const F32 grown = tanh_growth(x);
  return grown / ((grown + splat(2.0F)) * above_exp2(gate * splat(-kLog2E)));
}

// The normal distribution's mass above x >= 0. The polynomial is a minimax fit of its logarithm, and falls for ever.
ULNA_INLINE F32 normal_tail(F32 x) {
  return exp2_of_negative(polynomial(x, -1.0F, -1.15110604F, -0.459198277F, -0.0525336308F, 0.00712689502F,
                                     -0.000191729529F, -0.000161281843F, 3.37350384e-05F, -2.3346959e-06F));
}

ULNA_INLINE F32 erf(F32 x) {
  const F32 series = x * polynomial(x * x, 1.12837917F, -0.376126389F, 0.112837917F, -0.0268661706F, 0.00522397763F);
  const F32 size = hn::NegMulAdd(splat(2.0F), normal_tail(hn::Abs(x) * splat(1.41421356F)), splat(1.0F));
  return hn::IfThenElse(hn::Abs(x) < splat(0.4F), series, hn::CopySign(size, x));
}

ULNA_INLINE F32 gelu(F32 x) {
  const F32 tail = normal_tail(hn::Abs(x));
  return x * hn::IfThenElse(x < splat(0.0F), tail, splat(1.0F) - tail);
}

ULNA_INLINE F32 log(F32 x) {
  // x = 2^exponent * m, with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)).
  const I32 bits = hn::BitCast(Integers(), x);
  const I32 exponent = hn::ShiftRight<23>(bits - splat(0x3f3504f3));
  const F32 m = hn::BitCast(Floats(), bits - hn::ShiftLeft<23>(exponent));
  const F32 s = (m - splat(1.0F)) / (m + splat(1.0F));
  const F32 finite = hn::MulAdd(hn::ConvertTo(Floats(), exponent), splat(0.693147181F),
                                s * polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9));
  const F32 other = hn::IfThenElse(x == splat(0.0F), splat(-kInfinity), splat(__builtin_nanf("")));
  return hn::IfThenElse(x > splat(0.0F), hn::IfThenElse(x == splat(kInfinity), x, finite), other);
}

ULNA_INLINE F32 softplus(F32 x) {
  // log(1 + e) = 2 atanh(e / (2 + e)), which stays accurate for a tiny e.
  const F32 e = exp_of_small(hn::Neg(hn::Abs(x)));
  const F32 s = e / (e + splat(2.0F));
  return hn::MulAdd(s, polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 12),
                    at_least(x, splat(0.0F)));
}

// Gives the lanes of `v` that are not `is_good` the value of exact(a, b).
template <class Exact>
ULNA_INLINE F32 mended(F32 v, hn::Mask<Floats> is_good, F32 a, F32 b, const Exact& exact) {
  if (hn::AllTrue(Floats(), is_good)) [[likely]]
    return v;
  float first[kLanes], second[kLanes];
  store(a, first);
  store(b, second);
  for (int lane = 0; lane < kLanes; ++lane) first[lane] = exact(first[lane], second[lane]);
  return hn::IfThenElse(is_good, v, load(first));
}

// The low bit of a whole number to which kRounder was added, as a sign.
ULNA_INLINE F32 sign_if_odd(F32 biased) {
  return hn::BitCast(Floats(), hn::ShiftLeft<31>(hn::BitCast(Integers(), biased)));
}

template <bool kIsCosine>
ULNA_INLINE F32 sine(F32 x) {
  const F32 shift = splat(kIsCosine ? 0.5F : 0.0F);
  const F32 biased = hn::MulAdd(x, splat(0.318309886F), shift) + splat(kRounder);
  const F32 turns = biased - splat(kRounder) - shift;
  // π in parts, all but the last of which multiply exactly.
  F32 r = hn::NegMulAdd(turns, splat(3.140625F), x);
  r = hn::NegMulAdd(turns, splat(9.67502593994140625e-4F), r);
  r = hn::NegMulAdd(turns, splat(1.50995799e-7F), r);
  const F32 series = r * polynomial(r * r, 1.0F, -0.166666592F, 0.00833305567F, -0.000198087795F, 2.60386671e-06F);
  return mended(series ^ sign_if_odd(biased), hn::Abs(x) < splat(8192.0F), x, x,
                [](float far, float) { return kIsCosine ? __builtin_cosf(far) : __builtin_sinf(far); });
}

// The rounding of a large logarithm would show, so that is left to the C library, as the special cases are.
ULNA_INLINE F32 pow(F32 base, F32 exponent) {
  const F32 zero = splat(0.0F);
  const F32 logarithm = exponent * log(hn::Abs(base));
  const F32 biased = exponent + splat(kRounder);
  const auto is_whole = hn::And(biased - splat(kRounder) == exponent, hn::Abs(exponent) < splat(0x1p22F));
  const auto is_small = hn::And(logarithm < splat(12.0F), hn::Or(logarithm > splat(-12.0F), base == zero));
  const auto has_sign = hn::Or(hn::RebindMask(Floats(), hn::BitCast(Integers(), base) > splat(-1)), is_whole);
  return mended(exp_of_small(logarithm) ^ (base & sign_if_odd(biased)), hn::And(is_small, has_sign), base, exponent,
                [](float a, float b) { return __builtin_powf(a, b); });
}

// As for_vectors, but put(result, index, extent) waits until kAtOnce results are made, so that their steps interleave.
template <int kAtOnce = 4, class Make, class Put>
ULNA_INLINE void map_vectors(int64_t count, const Make& make, const Put& put) {
  int64_t i = 0;
  for (; kAtOnce > 1 && i + kAtOnce * kLanes <= count; i += kAtOnce * kLanes) {
    F32 results[kAtOnce];
    ULNA_UNROLL for (int v = 0; v < kAtOnce; ++v) results[v] = make(i + v * kLanes, Whole{});
    ULNA_UNROLL for (int v = 0; v < kAtOnce; ++v) put(results[v], i + v * kLanes, Whole{});
  }
  for_vectors(count - i, [&](int64_t j, auto extent) ULNA_LAMBDA { put(make(i + j, extent), i + j, extent); });
}

}  // namespace ulna::cpu::ULNA_SET
