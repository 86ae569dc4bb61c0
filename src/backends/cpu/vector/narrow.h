// Exact sums to quantized results, straight from registers.
#pragma once

#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {

// round_even(clamp(x)) + zero, stored as the low bytes. The bounds have the zero point taken off.
template <class Unsigned, class Extent>
ULNA_INLINE void store_rounded(F32 x, F32 low, F32 high, I32 zero, Unsigned* to, Extent extent) {
  const I32 bits = hn::BitCast(Integers(), clamp(x, low, high) + splat(kRounder)) + zero;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // One instruction, where Highway takes two shuffles.
  if constexpr (sizeof(Unsigned) == 1)
    return store(Narrow<uint8_t>(), {_mm512_maskz_cvtepi32_epi8(0xffff, bits.raw)}, to, extent);
#endif
  store(Narrow<Unsigned>(), hn::TruncateTo(Narrow<Unsigned>(), hn::BitCast(Narrow<uint32_t>(), bits)), to, extent);
}

template <class Unsigned, class Extent>
ULNA_INLINE void store_rounded(F32 x, const Rescaling& how, Unsigned* to, Extent extent) {
  store_rounded(x, splat(how.low), splat(how.high), splat(how.zero), to, extent);
}

// Multiplies the sums, each of which starts at channel_of(its index).
template <int kCount, class ChannelOf>
ULNA_INLINE void scale_sums(F32 (&sums)[kCount], const Rescaling& how, const ChannelOf& channel_of) {
  ULNA_UNROLL for (int i = 0; i < kCount; ++i) sums[i] = sums[i] * load(how.multipliers + channel_of(i));
  if (how.late_biases == nullptr) [[likely]]
    return;
  ULNA_UNROLL for (int i = 0; i < kCount; ++i) sums[i] =
      at_most(sums[i] + load(how.late_biases + channel_of(i)), load(how.ceilings + channel_of(i)));
}

using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;

#if HWY_ARCH_X86
#if HWY_TARGET <= HWY_AVX3
#define ULNA_X86(name) _mm512_##name
#elif HWY_TARGET == HWY_AVX2
#define ULNA_X86(name) _mm256_##name
#else
#define ULNA_X86(name) _mm_##name
#endif

// Rounds and narrows four vectors together, which takes half the instructions. None may leave the range of int32.
// Each 16 bytes of the result hold four numbers of each.
ULNA_INLINE Bytes to_bytes(F32 a, F32 b, F32 c, F32 d, const Rescaling::Packed& how) {
  const auto words = [&](F32 first, F32 second) ULNA_LAMBDA {
    // As text, since the intrinsic for 512 bits makes g++ 12 warn.
    const auto whole = [](F32 x) ULNA_LAMBDA {
      I32 rounded;
      if constexpr (kLanes == 4)
        rounded.raw = ULNA_X86(cvtps_epi32)(x.raw);
      else
        asm("vcvtps2dq %1, %0" : "=v"(rounded.raw) : "v"(x.raw));
      return rounded.raw;
    };
    return ULNA_X86(adds_epi16)(ULNA_X86(packs_epi32)(whole(first), whole(second)), splat(how.zero).raw);
  };
  const auto bytes = ULNA_X86(packs_epi16)(words(a, b), words(c, d));
  return {ULNA_X86(min_epi8)(ULNA_X86(max_epi8)(bytes, splat(how.low).raw), splat(how.high).raw) ^ splat(how.flip).raw};
}

// Makes that one vector after another.
ULNA_INLINE Bytes in_order(Bytes mixed) {
  static constexpr int32_t kFrom[2][16] = {{0, 4, 1, 5, 2, 6, 3, 7},
                                           {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15}};
  if constexpr (kLanes == 4) return mixed;
  return {hn::TableLookupLanes(I32{mixed.raw}, hn::SetTableIndices(Integers(), kFrom[kLanes / 16])).raw};
}
#endif

// Stores whole vectors of scaled sums as bytes, each at place_of(its index). Each run of kRun lies side by side.
template <int kRun, int kCount, class PlaceOf>
ULNA_INLINE void store_bytes(const F32 (&scaled)[kCount], const Rescaling& how, const PlaceOf& place_of) {
#if HWY_ARCH_X86
  const Rescaling::Packed packed = how.packed;
  ULNA_UNROLL for (int first = 0; first < kCount; first += 4) {
    const auto next = [&](int i) ULNA_LAMBDA { return scaled[smaller(first + i, kCount - 1)]; };
    const Bytes bytes = in_order(to_bytes(next(0), next(1), next(2), next(3), packed));
    const auto put = [&](int i, auto piece) ULNA_LAMBDA {
      if (first + i < kCount) hn::StoreU(piece, hn::DFromV<decltype(piece)>(), place_of(first + i));
    };
    const auto halves = [](auto whole, int i, int count, const auto& take) ULNA_LAMBDA {
      const hn::Half<hn::DFromV<decltype(whole)>> half;
      take(i, hn::LowerHalf(half, whole));
      take(i + count / 2, hn::UpperHalf(half, whole));
    };
    if (first % kRun + 4 <= kRun)
      put(0, bytes);
    else if (kRun % 2 == 0)
      halves(bytes, 0, 4, put);
    else
      halves(bytes, 0, 4, [&](int i, auto half) ULNA_LAMBDA { halves(half, i, 2, put); });
  }
#else
  const auto packed = how.packed;
  ULNA_UNROLL for (int first = 0; first < kCount; first += 4) {
    const auto words = [&](int i) ULNA_LAMBDA {
      const auto rounded = [&](int j) ULNA_LAMBDA { return vcvtnq_s32_f32(scaled[smaller(j, kCount - 1)].raw); };
      return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(rounded(i)), rounded(i + 1)), vdupq_n_s16(packed.zero));
    };
    int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(words(first)), words(first + 2));
    bytes = vminq_s8(vmaxq_s8(bytes, vdupq_n_s8(packed.low)), vdupq_n_s8(packed.high)) ^ vdupq_n_s8(packed.flip);
    const bool is_one_run = first % kRun + 4 <= kRun;
    if (is_one_run) __builtin_memcpy(place_of(first), &bytes, sizeof bytes);
    constexpr int kPiece = kRun % 2 == 0 ? 2 : 1;
    ULNA_UNROLL for (int i = 0; i < 4; i += kPiece) {
      if (is_one_run || first + i >= kCount) continue;
      const uint64_t piece = kPiece == 2 ? vreinterpretq_u64_s8(bytes)[i / 2] : vreinterpretq_u32_s8(bytes)[i];
      __builtin_memcpy(place_of(first + i), &piece, kPiece * kLanes);
    }
  }
#endif
}

}  // namespace ulna::cpu::ULNA_SET
