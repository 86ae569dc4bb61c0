// The tiles that every instruction set has.
#include "backends/cpu/vector/tile.h"

namespace ulna::cpu::ULNA_SET {
namespace {

struct FloatDot : PlainDot {
  using Sums = Floats;
  static constexpr Operands kOperands = Operands::floats;
  static constexpr int kSpare = HWY_NATIVE_FMA ? 0 : 1;
  ULNA_INLINE static RawFloats step(RawFloats sum, RawFloats a, RawFloats b) {
    return raw(hn::MulAdd(wrapped(a), wrapped(b), wrapped(sum)));
  }
};

// Widened to 16 bits, since the byte multiply of sets without a dot product saturates.
struct WordDot : PlainDot {
  using Sums = Integers;
  static constexpr Operands kOperands = Operands::words;
  static constexpr int kSpare = 1;
  ULNA_INLINE static RawIntegers step(RawIntegers sum, RawIntegers a, RawIntegers b) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    // As text, since g++ 12 regroups the additions and then runs out of registers.
    RawIntegers products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
#else
    const hn::ScalableTag<int16_t> words;
    I32 other = hn::Zero(Integers());
    const I32 first = hn::ReorderWidenMulAccumulate(Integers(), hn::BitCast(words, wrapped(a)),
                                                    hn::BitCast(words, wrapped(b)), other, other);
    sum = raw(wrapped(sum) + hn::RearrangeToOddPlusEven(first, other));
#endif
    return sum;
  }

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  // Two multiplications and then two additions spread better over AMD's units than each in turn.
  template <int kWidth>
    requires(kWidth > 1)
  ULNA_INLINE static void add_row(RawIntegers (&sums)[kWidth], RawIntegers (&a)[1], RawIntegers (&b)[1][kWidth]) {
    ULNA_UNROLL for (int v = 0; v < kWidth - 2; ++v) sums[v] = step(sums[v], a[0], b[0][v]);
    RawIntegers products;
    asm("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
        : "+v"(sums[kWidth - 2]), "+v"(sums[kWidth - 1]), "+v"(a[0]), "=&v"(products)
        : "v"(b[0][kWidth - 2]), "v"(b[0][kWidth - 1]));
  }
#endif
};

}  // namespace

extern const TileRoutines kTiles = {with_halved<FloatDot>(make_tile<FloatDot>()), make_narrow_tile<FloatDot>(),
                                    make_tile<WordDot>()};

}  // namespace ulna::cpu::ULNA_SET
