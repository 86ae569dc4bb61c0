// Changes of element type and of order.
#include "backends/cpu/vector/narrow.h"
#include "backends/cpu/vector/transposes.h"

namespace ulna::cpu::ULNA_SET {
namespace {

template <class Sum>
void rescale(const Rescaling& given, const void* from, int64_t channel, int64_t count, void* out) {
  const Rescaling how = given;
  const auto* sums = static_cast<const Sum*>(from);
  // Fills an array with the next sums, scaled.
  const auto next = [&]<int kCount>(F32(&scaled)[kCount], int64_t step) ULNA_LAMBDA {
    ULNA_UNROLL for (int i = 0; i < kCount; ++i, sums += kLanes) {
      if constexpr (hwy::IsFloat<Sum>())
        scaled[i] = load(sums);
      else
        scaled[i] = hn::ConvertTo(Floats(), load(Integers(), sums));
    }
    scale_sums(scaled, how, [&](int i) ULNA_LAMBDA { return channel + i * kLanes; });
    channel += channel + step >= how.channels ? step - how.channels : step;
  };
  const auto wrapped = [&](int64_t step) { return step < how.channels ? step : step % how.channels; };

  auto* bytes = static_cast<uint8_t*>(out);
  if (how.dtype == DType::i8 || how.dtype == DType::u8) {
    for (const int64_t step = wrapped(4 * kLanes); count >= 4 * kLanes; count -= 4 * kLanes, bytes += 4 * kLanes) {
      F32 scaled[4];
      next(scaled, step);
      store_bytes<4>(scaled, how, [&](int i) ULNA_LAMBDA { return bytes + i * kLanes; });
    }
  }
  for_vectors(count, [&, step = wrapped(kLanes)](int64_t i, auto extent) ULNA_LAMBDA {
    F32 scaled[1];
    next(scaled, step);
    if (how.dtype == DType::f32)
      store(scaled[0], static_cast<float*>(out) + i, extent);
    else if (how.dtype == DType::i16)
      store_rounded(scaled[0], how, static_cast<uint16_t*>(out) + i, extent);
    else
      store_rounded(scaled[0], how, bytes + i, extent);
  });
}

template <class T>
void decode(const void* from, float* to, int64_t count, Scaling scaling) {
  const F32 scale = splat(scaling.scale);
  const I32 zero = splat(scaling.zero);
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const auto stored = load(Narrow<T>(), static_cast<const T*>(from) + i, extent);
    if constexpr (sizeof(T) == 4)
      store(hn::ConvertTo(Floats(), stored - zero) * scale, to + i, extent);
    else
      store(hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), stored) - zero) * scale, to + i, extent);
  });
}

// It divides as the reference does, so that whole networks agree bit for bit.
template <class T, bool kMayBeNan, class Real>
ULNA_INLINE void encode_from(const Real& real, void* to, int64_t count, Scaling scaling) {
  const F32 scale = splat(scaling.scale);
  const F32 low = splat(static_cast<float>(hwy::LowestValue<T>() - scaling.zero));
  const F32 high = splat(static_cast<float>(hwy::HighestValue<T>() - scaling.zero));
  const I32 zero = splat(scaling.zero);
  const auto scaled = [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 x = real(i, extent) / scale;
    return kMayBeNan ? hn::IfThenElseZero(x == x, x) : x;
  };
  auto* stored = static_cast<hwy::MakeUnsigned<T>*>(to);
  int64_t done = 0;
  if constexpr (sizeof(T) == 1) {
    constexpr int32_t kShift = hwy::IsSigned<T>() ? 0 : 128;
    Rescaling how = {};
    how.packed = {static_cast<int32_t>(static_cast<uint16_t>(scaling.zero - kShift) * 0x00010001U),
                  INT32_MIN | 0x808080, 0x7f7f7f7f, kShift == 0 ? 0 : INT32_MIN | 0x808080};
    for (; done + 4 * kLanes <= count; done += 4 * kLanes) {
      // Narrowing saturates. Only the top must be held, where the conversion would wrap.
      F32 four[4];
      ULNA_UNROLL for (int v = 0; v < 4; ++v) four[v] = at_most(scaled(done + v * kLanes, Whole{}), high);
      store_bytes<4>(four, how, [&](int v) ULNA_LAMBDA { return stored + done + v * kLanes; });
    }
  }
  for_vectors(count - done, [&](int64_t i, auto extent) ULNA_LAMBDA {
    store_rounded(scaled(done + i, extent), low, high, zero, stored + done + i, extent);
  });
}

template <class T>
void encode(const float* from, void* to, int64_t count, Scaling scaling) {
  encode_from<T, true>([from](int64_t i, auto extent) ULNA_LAMBDA { return load(from + i, extent); }, to, count,
                       scaling);
}

// A byte in the low bits of 2^23 is that much above 2^23, so one subtraction both converts and centres it.
void add_bytes(ByteOperand a, ByteOperand b, void* to, DType dtype, int64_t count, Scaling scaling) {
  const auto reader = [](ByteOperand x) ULNA_LAMBDA {
    return [from = x.bytes, bits = splat(0x4b000000 | x.flip), origin = splat(0x1p23F + static_cast<float>(x.zero)),
            scale = splat(x.scale)](int64_t i, auto extent) ULNA_LAMBDA {
      return (hn::BitCast(Floats(), hn::PromoteTo(Integers(), load(Narrow<uint8_t>(), from + i, extent)) ^ bits) -
              origin) *
             scale;
    };
  };
  const auto sum = [first = reader(a), second = reader(b)](int64_t i, auto extent)
                       ULNA_LAMBDA { return first(i, extent) + second(i, extent); };
  dtype == DType::i8 ? encode_from<int8_t, false>(sum, to, count, scaling)
                     : encode_from<uint8_t, false>(sum, to, count, scaling);
}

void truncate(const float* from, int32_t* to, int64_t count) {
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 x = load(from + i, extent);
    store(Integers(), hn::ConvertTo(Integers(), hn::IfThenElseZero(x == x, x)), to + i, extent);
  });
}

void decode_longs(const void* from, float* to, int64_t count, Scaling /*scaling*/) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(static_cast<const int64_t*>(from)[i]);
}

// Any byte but 0 is true.
void decode_flags(const void* from, float* to, int64_t count, Scaling /*scaling*/) {
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const I32 bytes = hn::PromoteTo(Integers(), load(Narrow<uint8_t>(), static_cast<const uint8_t*>(from) + i, extent));
    store(hn::ConvertTo(Floats(), hn::Min(bytes, splat(1))), to + i, extent);
  });
}

// Where Highway emulates float16, it neither rounds nor keeps infinity.
constexpr bool kConvertsHalves = HWY_ARCH_ARM || kLanes >= 8;

void decode_halves(const void* from, float* to, int64_t count, Scaling /*scaling*/) {
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const auto bits = load(Narrow<uint16_t>(), static_cast<const uint16_t*>(from) + i, extent);
    store(hn::PromoteTo(Floats(), hn::BitCast(Narrow<hwy::float16_t>(), bits)), to + i, extent);
  });
}

void encode_halves(const float* from, void* to, int64_t count, Scaling /*scaling*/) {
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const auto halves = hn::DemoteTo(Narrow<hwy::float16_t>(), load(from + i, extent));
    store(Narrow<uint16_t>(), hn::BitCast(Narrow<uint16_t>(), halves), static_cast<uint16_t*>(to) + i, extent);
  });
}

Decode decoder(DType dtype) {
  switch (dtype) {
    case DType::i8:
      return decode<int8_t>;
    case DType::u8:
      return decode<uint8_t>;
    case DType::i16:
      return decode<int16_t>;
    case DType::i32:
      return decode<int32_t>;
    case DType::i64:
      return decode_longs;
    case DType::boolean:
      return decode_flags;
    case DType::f16:
      return kConvertsHalves ? decode_halves : nullptr;
    default:
      return nullptr;
  }
}

Encode encoder(DType dtype) {
  switch (dtype) {
    case DType::i8:
      return encode<int8_t>;
    case DType::u8:
      return encode<uint8_t>;
    case DType::i16:
      return encode<int16_t>;
    case DType::boolean:
      return encode<uint8_t>;
    case DType::f16:
      return kConvertsHalves ? encode_halves : nullptr;
    default:
      return nullptr;
  }
}

template <class T>
void to_words_from(const T* from, int16_t* to, int64_t count, int32_t zero) {
  const hn::ScalableTag<int16_t> d;
  const auto zeros = hn::Set(d, static_cast<int16_t>(zero));
  const auto widen = [&](int64_t i, auto extent) ULNA_LAMBDA {
    const auto stored = load(hn::Rebind<T, decltype(d)>(), from + i, extent);
    if constexpr (sizeof(T) == 2)
      store(d, stored - zeros, to + i, extent);
    else
      store(d, hn::PromoteTo(d, stored) - zeros, to + i, extent);
  };
  if (count < 2 * kLanes) return widen(0, Part{count});
  for (int64_t i = 0; i < count - 2 * kLanes; i += 2 * kLanes) widen(i, Whole{});
  widen(count - 2 * kLanes, Whole{});
}

void to_words(const void* from, DType dtype, int16_t* to, int64_t count, int32_t zero) {
  if (dtype == DType::i8)
    to_words_from(static_cast<const int8_t*>(from), to, count, zero);
  else if (dtype == DType::u8)
    to_words_from(static_cast<const uint8_t*>(from), to, count, zero);
  else
    to_words_from(static_cast<const int16_t*>(from), to, count, zero);
}

using ByteLanes = hn::ScalableTag<uint8_t>;

template <class Function>
ULNA_INLINE void map_bytes(const void* from, void* to, int64_t count, const Function& function) {
  for_vectors<4 * kLanes>(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    store(ByteLanes(), function(load(ByteLanes(), static_cast<const uint8_t*>(from) + i, extent)),
          static_cast<uint8_t*>(to) + i, extent);
  });
}

ByteSums sum_bytes(const void* from, DType dtype, int64_t count, int32_t zero) {
  const ByteLanes d;
  const hn::ScalableTag<uint64_t> wide;
  const int flip = dtype == DType::i8 ? 128 : 0;
  const auto zeros = hn::Set(d, static_cast<uint8_t>(zero + flip));
  auto above = hn::Zero(wide), below = above;
  const auto add = [&](Bytes bytes) ULNA_LAMBDA {
    above += hn::SumsOf8(hn::SaturatedSub(bytes, zeros));
    below += hn::SumsOf8(hn::SaturatedSub(zeros, bytes));
  };
  for_vectors<4 * kLanes>(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const Bytes bytes = load(d, static_cast<const uint8_t*>(from) + i, extent) ^ hn::Set(d, static_cast<uint8_t>(flip));
    if constexpr (hwy::IsSame<decltype(extent), Part>())
      add(hn::IfThenElse(hn::FirstN(d, extent.count), bytes, zeros));
    else
      add(bytes);
  });
  const auto total = [&](auto lanes) { return static_cast<int32_t>(hn::GetLane(hn::SumOfLanes(wide, lanes))); };
  return {total(above - below), total(above + below)};
}

void flip_bytes(const void* from, void* to, int64_t count, uint8_t flip) {
  map_bytes(from, to, count, [&](auto bytes) ULNA_LAMBDA { return bytes ^ hn::Set(ByteLanes(), flip); });
}

// Sixteen look-ups of sixteen entries by the low bits. An index with the top bit set gives 0, which chooses between the
// table's halves, and the other three bits choose in turn.
void look_up(const uint8_t* table, const void* from, void* to, int64_t count) {
  const ByteLanes d;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Most CPUs of this set can look up 128 entries at once.
  if (__builtin_cpu_supports("avx512vbmi")) {
    return map_bytes(from, to, count, [&](Bytes bytes) ULNA_LAMBDA {
      const auto half = [&](const uint8_t* entries) ULNA_LAMBDA {
        Bytes found = bytes;
        asm("vpermi2b %2, %1, %0" : "+v"(found.raw) : "v"(load(d, entries).raw), "v"(load(d, entries + 64).raw));
        return found;
      };
      return hn::IfThenElse(hn::TestBit(bytes, hn::Set(d, 0x80)), half(table + 128), half(table));
    });
  }
#endif
  map_bytes(from, to, count, [&](auto bytes) ULNA_LAMBDA {
    const auto lower = bytes & hn::Set(d, 0x8f);
    const auto upper = lower ^ hn::Set(d, 0x80);
    const auto entry = [&](int part) ULNA_LAMBDA {
      return hn::TableLookupBytesOr0(hn::LoadDup128(d, table + 16 * part), lower) |
             hn::TableLookupBytesOr0(hn::LoadDup128(d, table + 16 * part + 128), upper);
    };
    const auto by = [&](uint8_t bit, auto without, auto with)
                        ULNA_LAMBDA { return hn::IfThenElse(hn::TestBit(bytes, hn::Set(d, bit)), with, without); };
    const auto four = [&](int part) ULNA_LAMBDA {
      return by(32, by(16, entry(part), entry(part + 1)), by(16, entry(part + 2), entry(part + 3)));
    };
    return by(64, four(0), four(4));
  });
}

}  // namespace

extern const ConvertRoutines kConversions = {
    rescale<int32_t>, rescale<float>, decoder,    encoder, add_bytes,           truncate,
    to_words,         sum_bytes,      flip_bytes, look_up, transpose<uint32_t>, transpose<uint16_t>};

}  // namespace ulna::cpu::ULNA_SET
