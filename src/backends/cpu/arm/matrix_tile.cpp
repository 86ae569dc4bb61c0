// The tile for cores with i8mm, whose one instruction multiplies two rows by two columns over two steps.
#include "backends/cpu/arm/tile.h"

namespace ulna::cpu::ULNA_SET {
namespace {

ULNA_INLINE RawIntegers first_halves(RawIntegers a, RawIntegers b) {
  return vreinterpretq_u32_u64(vzip1q_u64(vreinterpretq_u64_u32(a), vreinterpretq_u64_u32(b)));
}
ULNA_INLINE RawIntegers second_halves(RawIntegers a, RawIntegers b) {
  return vreinterpretq_u32_u64(vzip2q_u64(vreinterpretq_u64_u32(a), vreinterpretq_u64_u32(b)));
}

struct Smmla {
  using Sums = Integers;
  static constexpr Operands kOperands = Operands::signed_bytes;
  // Pairing the rows takes turns from the multiplies, so the tile is wide and has few rows.
  static constexpr int kVectors = 6;
  static constexpr int kStepsTogether = 2;
  static constexpr int rows(int vectors) { return vectors > 3 ? 4 : kMostRows - 2 * (vectors == 3); }

  template <int kPairs, int kBlocks>
  ULNA_INLINE static void multiply(RawIntegers (&blocks)[kPairs][kBlocks], const RawIntegers (&pairs)[kPairs],
                                   const RawIntegers*& from) {
    ULNA_UNROLL for (int block = 0; block < kBlocks; block += 2) {
      RawIntegers weights[2] = {arm::load_steps<RawIntegers, 4>(from + block),
                                arm::load_steps<RawIntegers, 4>(from + block + 1)};
      asm volatile("" : "+w"(weights[0]), "+w"(weights[1]));
      ULNA_UNROLL for (int i = 0; i < 2 * kPairs; ++i) {
        asm volatile("smmla %0.4s, %1.16b, %2.16b"
                     : "+w"(blocks[i % kPairs][block + i / kPairs])
                     : "w"(pairs[i % kPairs]), "w"(weights[i / kPairs]));
      }
    }
    from += kBlocks;
  }

  template <int kRows, int kWidth>
  ULNA_INLINE static void add(RawIntegers (&sums)[kRows][kWidth], const std::byte* (&rows)[kRows], const TileArgs& args,
                              const RawIntegers* weights) {
    // A row alone is paired with itself.
    constexpr int kPairs = (kRows + 1) / 2;
    constexpr int kNext = kRows > 1 ? 1 : 0;
    RawIntegers blocks[kPairs][2 * kWidth];
    ULNA_UNROLL for (int p = 0; p < kPairs; ++p) {
      ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
        blocks[p][2 * v] = first_halves(sums[2 * p][v], sums[2 * p + kNext][v]);
        blocks[p][2 * v + 1] = second_halves(sums[2 * p][v], sums[2 * p + kNext][v]);
      }
    }
    arm::for_steps<2>(args, [&](int64_t offset, auto steps) ULNA_LAMBDA {
      RawIntegers early[kPairs], late[kPairs];
      ULNA_UNROLL for (int p = 0; p < kPairs; ++p) {
        const auto upper = arm::load_steps<RawIntegers, steps.value>(rows[2 * p] + offset);
        const auto lower = arm::load_steps<RawIntegers, steps.value>(rows[2 * p + kNext] + offset);
        early[p] = first_halves(upper, lower);
        late[p] = second_halves(upper, lower);
      }
      multiply(blocks, early, weights);
      if constexpr (steps.value == 4) multiply(blocks, late, weights);
      keep_opaque(weights);
    });
    ULNA_UNROLL for (int p = 0; p < kPairs; ++p) {
      ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
        sums[2 * p + kNext][v] = second_halves(blocks[p][2 * v], blocks[p][2 * v + 1]);
        sums[2 * p][v] = first_halves(blocks[p][2 * v], blocks[p][2 * v + 1]);
      }
    }
  }
};

}  // namespace

extern const Tile kByteTile = arm::tile_of<Smmla>();

}  // namespace ulna::cpu::ULNA_SET
