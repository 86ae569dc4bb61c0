// The dot products of x86. Compiled without them, these are models for tests.
#pragma once

#include "backends/cpu/vector/tile.h"

namespace ulna::cpu::ULNA_SET {

// As text, since g++ 12 copies the sum around the intrinsics.
#if defined(__AVX512VNNI__)
#define ULNA_DOT(instruction, Left, Right) asm(instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))
#elif defined(__AVXVNNI__)
#define ULNA_DOT(instruction, Left, Right) asm("%{vex%} " instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b))
#else
#define ULNA_DOT(instruction, Left, Right) sum = modelled_dot<Left, Right>(sum, a, b)
#endif

struct Bfloat {
  uint16_t bits;
  operator float() const { return __builtin_bit_cast(float, uint32_t{bits} << 16); }  // NOLINT(*-explicit-*)
};

template <class Left, class Right, class Raw>
[[gnu::noinline]] Raw modelled_dot(Raw sum, Raw a, Raw b) {
  constexpr int kTerms = 4 / sizeof(Left);
  Left left[kTerms * kLanes];
  Right right[kTerms * kLanes];
  __builtin_memcpy(left, &a, sizeof left);
  __builtin_memcpy(right, &b, sizeof right);
  for (int i = 0; i < kTerms * kLanes; ++i) sum[i / kTerms] += left[i] * right[i];
  return sum;
}

struct ByteDot : PlainDot {
  using Sums = Integers;
  static constexpr Operands kOperands = Operands::unsigned_bytes;
  ULNA_INLINE static RawIntegers step(RawIntegers sum, RawIntegers a, RawIntegers b) {
    ULNA_DOT("vpdpbusd", uint8_t, int8_t);
    return sum;
  }
};

struct WordDot : PlainDot {
  using Sums = Integers;
  static constexpr Operands kOperands = Operands::words;
  ULNA_INLINE static RawIntegers step(RawIntegers sum, RawIntegers a, RawIntegers b) {
    ULNA_DOT("vpdpwssd", int16_t, int16_t);
    return sum;
  }
};

struct BfloatDot : PlainDot {
  using Sums = Floats;
  static constexpr Operands kOperands = Operands::bfloats;
  ULNA_INLINE static RawFloats step(RawFloats sum, RawFloats a, RawFloats b) {
    ULNA_DOT("vdpbf16ps", Bfloat, Bfloat);
    return sum;
  }
};

}  // namespace ulna::cpu::ULNA_SET
