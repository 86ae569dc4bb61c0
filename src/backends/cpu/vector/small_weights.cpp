// Floats times weights of four or eight bits, which become floats in registers.
#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {
namespace {

constexpr int kVectors = SmallPanel::kVectors;
constexpr int kWidth = kVectors * kLanes;

// A number in the low bits of 2^23 is that much above 2^23, so one subtraction both converts and centres it.
template <int kBits>
ULNA_INLINE F32 centred(I32 word, int index, F32 origin) {
  const I32 shifted = index == 0 ? word : hn::ShiftRightSame(word, index * kBits);
  return hn::BitCast(Floats(), hn::OrAnd(splat(0x4b000000), shifted, splat((1 << kBits) - 1))) - origin;
}

template <int kBits>
void multiply_row(const SmallPanel& given, const float* row, float* sums) {
  constexpr int kPerWord = 32 / kBits;
  SmallPanel panel = given;
  F32 totals[kVectors];
  ULNA_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = load(sums + v * kLanes);
  for (int64_t block = 0; block < panel.blocks; ++block, panel.scales += kWidth, panel.origins += panel.origin_stride) {
    F32 parts[kVectors], origins[kVectors];
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) {
      parts[v] = splat(0.0F);
      origins[v] = load(panel.origins + v * kLanes);
    }
    for (const float* end = row + panel.block; row != end; row += kPerWord, panel.words += kWidth) {
      I32 words[kVectors];
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) words[v] = load(Integers(), panel.words + v * kLanes);
      ULNA_UNROLL for (int i = 0; i < kWidth; i += 16) __builtin_prefetch(panel.words + 512 + i);
      ULNA_UNROLL for (int i = 0; i < kPerWord * kVectors; ++i) {
        const int v = i % kVectors;
        parts[v] = hn::MulAdd(centred<kBits>(words[v], i / kVectors, origins[v]), splat(row[i / kVectors]), parts[v]);
      }
    }
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] =
        hn::MulAdd(parts[v], load(panel.scales + v * kLanes), totals[v]);
  }
  ULNA_UNROLL for (int v = 0; v < kVectors; ++v) store(totals[v], sums + v * kLanes);
}

template <int kBits>
void expand(const SmallPanel& given, int64_t column, int64_t width, float* to) {
  constexpr int kPerWord = 32 / kBits;
  SmallPanel panel = given;
  for (int64_t block = 0; block < panel.blocks; ++block, panel.scales += kWidth, panel.origins += panel.origin_stride) {
    for (int64_t step = 0; step < panel.block; step += kPerWord, panel.words += kWidth, to += kPerWord * width) {
      for (int64_t i = 0; i < width; i += kLanes) {
        const I32 word = load(Integers(), panel.words + column + i);
        const F32 origin = load(panel.origins + column + i);
        const F32 scale = load(panel.scales + column + i);
        ULNA_UNROLL for (int k = 0; k < kPerWord; ++k)
            store(centred<kBits>(word, k, origin) * scale, to + k * width + i);
      }
    }
  }
}

}  // namespace

extern const SmallWeightRoutines kSmallWeights[2] = {{multiply_row<4>, expand<4>}, {multiply_row<8>, expand<8>}};

}  // namespace ulna::cpu::ULNA_SET
