// What the vector routines share. ULNA_SET names the instruction set that is being compiled.
//
// Use nothing of the standard library here that has code: the linker might keep this copy, with its wide instructions,
// for the whole program.
#pragma once

#include <hwy/highway.h>

#include "backends/cpu/vector/routines.h"

static_assert(HWY_TARGET == ULNA_HWY_TARGET || HWY_TARGET < ULNA_HWY_TARGET, "the flags select a narrower target");

#define ULNA_INLINE [[gnu::always_inline]] inline
#define ULNA_LAMBDA __attribute__((always_inline))
#define ULNA_UNROLL _Pragma("GCC unroll 32")

namespace ulna::cpu::ULNA_SET {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::ScalableTag<int32_t>;
// As many elements of T as there are floats in a vector.
template <class T>
using Narrow = hn::Rebind<T, Floats>;
using F32 = hn::Vec<Floats>;
using I32 = hn::Vec<Integers>;

inline constexpr int kLanes = HWY_LANES(float);
inline constexpr int kRegisters = HWY_ARCH_X86 && kLanes < 16 ? 16 : 32;
inline constexpr float kInfinity = __builtin_inff();
// Adding it rounds a float below 2^22 to a whole number, which then stands in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

template <class T>
ULNA_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}
template <class T>
ULNA_INLINE T larger(T a, T b) {
  return a < b ? b : a;
}

ULNA_INLINE F32 splat(float x) { return hn::Set(Floats(), x); }
ULNA_INLINE I32 splat(int32_t x) { return hn::Set(Integers(), x); }

// Hide where a value came from, so that the compiler keeps it in a register instead of loading or deriving it again.
ULNA_INLINE F32 in_register(F32 v) {
#if HWY_ARCH_X86
  asm("" : "+v"(v.raw));
#endif
  return v;
}
template <class T>
ULNA_INLINE void keep_opaque(T& scalar) {
  asm("" : "+r"(scalar));
}

// How much of a vector is in bounds.
struct Whole {};
struct Part {
  int64_t count;
};

template <class D>
ULNA_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from, Whole = {}) {
  return hn::LoadU(d, from);
}

template <class D>
ULNA_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from, Part part) {
  constexpr bool kHasMaskedLoad = HWY_ARCH_X86 && (kLanes == 16 || (kLanes == 8 && sizeof(*from) == 4));
  if constexpr (kHasMaskedLoad) {
#if HWY_TARGET == HWY_AVX2
    // AVX2's may fault on the lanes that it leaves out, and does under qemu. At a page's end, it reaches back instead.
    constexpr int kCount = hn::MaxLanes(D());
    if (reinterpret_cast<uintptr_t>(from + kCount) % 4096 < 4 * kCount) [[unlikely]] {
      const auto before = static_cast<int32_t>(kCount - part.count);
      const hn::RebindToSigned<D> di;
      const auto rotation = (hn::Iota(di, 0) + hn::Set(di, before)) & hn::Set(di, kCount - 1);
      return hn::TableLookupLanes(hn::MaskedLoad(hn::Not(hn::FirstN(d, before)), d, from - before),
                                  hn::IndicesFromVec(d, rotation));
    }
#endif
    return hn::MaskedLoad(hn::FirstN(d, part.count), d, from);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    __builtin_memcpy(lanes, from, part.count * sizeof(*from));
    return hn::LoadU(d, lanes);
  }
}

template <class D>
ULNA_INLINE void store(D d, hn::Vec<D> v, hn::TFromD<D>* to, Whole = {}) {
  hn::StoreU(v, d, to);
}

// By halves where there are no mask registers, since AVX2's masked store is slow on AMD.
template <class D>
ULNA_INLINE void store(D d, hn::Vec<D> v, hn::TFromD<D>* to, Part part) {
  constexpr int64_t kHalf = hn::MaxLanes(D()) / 2;
  if constexpr (HWY_ARCH_X86 && kLanes == 16) {
    hn::BlendedStore(v, hn::FirstN(d, part.count), d, to);
  } else if constexpr (kHalf > 0) {
    const hn::Half<D> half;
    auto rest = hn::LowerHalf(half, v);
    if (part.count >= kHalf) {
      hn::StoreU(rest, half, to);
      rest = hn::UpperHalf(half, v);
      to += kHalf;
    }
    store(half, rest, to, Part{part.count % kHalf});
  }
}

template <class Extent = Whole>
ULNA_INLINE F32 load(const float* from, Extent extent = {}) {
  return load(Floats(), from, extent);
}
template <class Extent = Whole>
ULNA_INLINE void store(F32 v, float* to, Extent extent = {}) {
  store(Floats(), v, to, extent);
}

// Lanes out of bounds become `other`.
ULNA_INLINE F32 inside_or(F32 v, F32 /*other*/, Whole) { return v; }
ULNA_INLINE F32 inside_or(F32 v, F32 other, Part part) {
  return hn::IfThenElse(hn::FirstN(Floats(), part.count), v, other);
}

// Calls body(index, extent) for each vector of `count` elements.
template <int kStep = kLanes, class Body>
ULNA_INLINE void for_vectors(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) body(i, Whole{});
  if (i < count) body(i, Part{count - i});
}

// A NaN in x stays.
#if HWY_ARCH_X86
ULNA_INLINE F32 at_least(F32 x, F32 low) { return hn::Max(low, x); }
ULNA_INLINE F32 at_most(F32 x, F32 high) { return hn::Min(high, x); }
#else
ULNA_INLINE F32 at_least(F32 x, F32 low) { return F32(vmaxq_f32(x.raw, low.raw)); }
ULNA_INLINE F32 at_most(F32 x, F32 high) { return F32(vminq_f32(x.raw, high.raw)); }
#endif
ULNA_INLINE F32 clamp(F32 x, F32 low, F32 high) { return at_most(at_least(x, low), high); }

// A NaN in either stays.
ULNA_INLINE F32 maximum(F32 a, F32 b) { return hn::IfThenElse(b == b, at_least(a, b), b); }
ULNA_INLINE F32 minimum(F32 a, F32 b) { return hn::IfThenElse(b == b, at_most(a, b), b); }

ULNA_INLINE float sum_of_lanes(F32 v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }

}  // namespace ulna::cpu::ULNA_SET
