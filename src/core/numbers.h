// Conversions between single numbers.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "ulna/type.h"

namespace ulna {

constexpr bool is_byte(DType dtype) { return dtype == DType::i8 || dtype == DType::u8; }

// Valid below 2^22 in size. Unlike nearbyint it needs no call on baseline x86.
inline float round_small_to_even(float x) { return (x + 0x1.8p23F) - 0x1.8p23F; }

// round_even(scaled) + zero within [low, high]. NaN gives the zero point.
inline int64_t saturate(float scaled, int32_t zero, double low, double high) {
  if (std::isnan(scaled)) return zero;
  const double rounded = std::abs(scaled) < 0x1p22F ? round_small_to_even(scaled) : std::nearbyint(scaled);
  // The largest int64 is not a double, so the top is kept just below it.
  return static_cast<int64_t>(std::min(std::max(rounded + zero, low), std::min(high, 0x1.fffffffffffffp62)));
}

// By masks and not branches, so that a loop over weights becomes vector code.
inline float from_float16(uint16_t bits) {
  const int32_t magnitude = (bits & 0x7fff) << 13;
  const int32_t is_small = -int32_t{magnitude < (1 << 23)};
  const int32_t is_special = -int32_t{magnitude >= (31 << 23)};
  const auto small = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-37F);
  const int32_t large = magnitude + (112 << 23) + (is_special & (112 << 23));
  return std::bit_cast<float>((small & is_small) | (large & ~is_small) | ((bits & 0x8000) << 16));
}

inline uint16_t to_float16(double x) {
  const uint16_t sign = std::signbit(x) ? 0x8000 : 0;
  const double size = std::abs(x);
  if (std::isnan(x)) return sign | 0x7e00;
  if (size >= 65520) return sign | 0x7c00;
  const int exponent = std::max(static_cast<int>(std::bit_cast<uint64_t>(size) >> 52) - 1023, -14);
  const double steps = size * std::bit_cast<double>(static_cast<uint64_t>(1023 + 10 - exponent) << 52);
  // A carry out of the mantissa lands in the exponent, as it should.
  return sign | static_cast<uint16_t>(((exponent + 14) << 10) + static_cast<int>((steps + 0x1p52) - 0x1p52));
}

inline float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bfloat16(float x) {
  const auto bits = std::bit_cast<uint32_t>(x);
  if (std::isnan(x)) return static_cast<uint16_t>(bits >> 16 | 0x40);
  return static_cast<uint16_t>((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

}  // namespace ulna
