// The tiles for cores with i8mm or BF16, whose one instruction multiplies two rows by two columns over two steps.
#include "backends/cpu/arm/tile.h"

namespace ulna::cpu::ULNA_SET {
namespace {

struct Smmla {
  using Sums = Integers;
  static constexpr Operands kOperands = Operands::signed_bytes;
  ULNA_INLINE static void add_block(RawIntegers& block, RawIntegers rows, RawIntegers columns) {
    asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(block) : "w"(rows), "w"(columns));
  }
};

struct Bfmmla {
  using Sums = Floats;
  static constexpr Operands kOperands = Operands::bfloats;
  ULNA_INLINE static void add_block(RawFloats& block, RawFloats rows, RawFloats columns) {
    asm volatile("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(block) : "w"(rows), "w"(columns));
  }
};

template <class Raw>
ULNA_INLINE Raw first_halves(Raw a, Raw b) {
  return reinterpret_cast<Raw>(vzip1q_u64(reinterpret_cast<uint64x2_t>(a), reinterpret_cast<uint64x2_t>(b)));
}
template <class Raw>
ULNA_INLINE Raw second_halves(Raw a, Raw b) {
  return reinterpret_cast<Raw>(vzip2q_u64(reinterpret_cast<uint64x2_t>(a), reinterpret_cast<uint64x2_t>(b)));
}

template <class Instruction>
struct ByBlock : Instruction {
  // Pairing the rows takes turns from the multiplies, so the tile is wide and has few rows.
  static constexpr int kVectors = 6;
  static constexpr int kStepsTogether = 2;
  static constexpr int rows(int vectors) { return vectors > 3 ? 4 : kMostRows - 2 * (vectors == 3); }

  template <class Raw, int kPairs, int kBlocks>
  ULNA_INLINE static void multiply(Raw (&blocks)[kPairs][kBlocks], const Raw (&pairs)[kPairs], const Raw*& from) {
    ULNA_UNROLL for (int block = 0; block < kBlocks; block += 2) {
      Raw weights[2] = {arm::load_steps<Raw, 4>(from + block), arm::load_steps<Raw, 4>(from + block + 1)};
      asm volatile("" : "+w"(weights[0]), "+w"(weights[1]));
      ULNA_UNROLL for (int i = 0; i < 2 * kPairs; ++i) {
        Instruction::add_block(blocks[i % kPairs][block + i / kPairs], pairs[i % kPairs], weights[i / kPairs]);
      }
    }
    from += kBlocks;
  }

  template <class Raw, int kRows, int kWidth>
  ULNA_INLINE static void add(Raw (&sums)[kRows][kWidth], const std::byte* (&rows)[kRows], const TileArgs& args,
                              const Raw* weights) {
    // A row alone is paired with itself.
    constexpr int kPairs = (kRows + 1) / 2;
    constexpr int kNext = kRows > 1 ? 1 : 0;
    Raw blocks[kPairs][2 * kWidth];
    ULNA_UNROLL for (int p = 0; p < kPairs; ++p) {
      ULNA_UNROLL for (int v = 0; v < kWidth; ++v) {
        blocks[p][2 * v] = first_halves(sums[2 * p][v], sums[2 * p + kNext][v]);
        blocks[p][2 * v + 1] = second_halves(sums[2 * p][v], sums[2 * p + kNext][v]);
      }
    }
    arm::for_steps<2>(args, [&](int64_t offset, auto steps) ULNA_LAMBDA {
      Raw early[kPairs], late[kPairs];
      ULNA_UNROLL for (int p = 0; p < kPairs; ++p) {
        const auto upper = arm::load_steps<Raw, steps.value>(rows[2 * p] + offset);
        const auto lower = arm::load_steps<Raw, steps.value>(rows[2 * p + kNext] + offset);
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

extern const Tile kByteTile = arm::tile_of<ByBlock<Smmla>>();
extern const Tile kBfloatTile = arm::tile_of<ByBlock<Bfmmla>>();

}  // namespace ulna::cpu::ULNA_SET
