// Depthwise convolution and pooling, with a vector of channels at a time.
#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {
namespace {

struct FloatReader {
  using Element = float;
  explicit FloatReader(const DepthwiseRow& /*row*/) {}
  template <class Extent>
  ULNA_INLINE F32 operator()(const float* from, Extent extent) const {
    return load(from, extent);
  }
};

// A byte in the low bits of 2^23 is that much above 2^23, so one subtraction both converts and centres it.
struct ByteReader {
  using Element = uint8_t;
  explicit ByteReader(const DepthwiseRow& row)
      : bits(splat(0x4b000000 | row.flip)), origin(splat(0x1p23F + static_cast<float>(row.zero))) {}
  template <class Extent>
  ULNA_INLINE F32 operator()(const uint8_t* from, Extent extent) const {
    return hn::BitCast(Floats(), hn::PromoteTo(Integers(), load(Narrow<uint8_t>(), from, extent)) ^ bits) - origin;
  }
  I32 bits;
  F32 origin;
};

// Sums of words outgrow float32. They are int32, and so are the weights and the bias, in the arrays of floats.
struct WordReader {
  using Element = int16_t;
  explicit WordReader(const DepthwiseRow& /*row*/) {}
  template <class Extent>
  ULNA_INLINE F32 operator()(const int16_t* from, Extent extent) const {
    return hn::BitCast(Floats(), hn::PromoteTo(Integers(), load(Narrow<int16_t>(), from, extent)));
  }
};

template <class Element>
ULNA_INLINE F32 add_product(F32 sum, F32 input, F32 weight) {
  if constexpr (sizeof(Element) != 2) return hn::MulAdd(input, weight, sum);
  const auto whole = [](F32 bits) ULNA_LAMBDA { return hn::BitCast(Integers(), bits); };
  return hn::BitCast(Floats(), whole(sum) + whole(input) * whole(weight));
}

// Which of `count` columns, `step` apart from `first` on, lie in [0, width), as bits.
ULNA_INLINE uint32_t columns_inside(int64_t first, int64_t step, int count, int64_t width) {
  if (step == 1) {
    const auto below = [&](int64_t end) {
      return (uint32_t{1} << larger<int64_t>(smaller<int64_t>(end - first, count), 0)) - 1;
    };
    return below(width) & ~below(0);
  }
  if (first >= 0 && first + (count - 1) * step < width) return UINT32_MAX;
  uint32_t inside = 0;
  for (int j = 0; j < count; ++j)
    inside |= uint32_t{static_cast<uint64_t>(first + j * step) < static_cast<uint64_t>(width)} << j;
  return inside;
}

// kPixels outputs at once, which share their loads. With a kKernel of 1 it takes any window, one tap after another.
template <class Reader, int kKernel, int kStride, int kPixels, bool kAtEdge, class Extent>
ULNA_INLINE void depthwise_block(const DepthwiseRow& row, int64_t x, Extent extent) {
  using Element = typename Reader::Element;
  constexpr int kColumns = (kPixels - 1) * kStride + kKernel;
  const Reader read(row);
  const int64_t channels = row.channels;
  const int64_t column_step = kKernel == 1 ? row.stride : 1;
  const int64_t step = column_step * channels;
  const int64_t left = x * row.stride - row.pad;
  const int64_t pixels = row.last - x;
  const int64_t line_count = row.line_count;
  const std::byte* const* lines = row.lines;
  const float* const* filters = row.filters;
  const float* bias = row.bias;
  float* out = static_cast<float*>(row.out) + (x - row.first) * channels;
  const uint32_t shared_inside = kAtEdge ? columns_inside(left, column_step, kColumns, row.width) : 0;
  // The last vector overlaps the one before.
  const int64_t last_channel = larger<int64_t>(channels - kLanes, 0);

  for (int64_t channel = 0;; channel = smaller(channel + kLanes, last_channel)) {
    F32 sums[kPixels];
    ULNA_UNROLL for (F32& sum : sums) sum = load(bias + channel);
    for (int64_t tap = 0; tap < (kKernel == 1 ? row.kernel : 1); ++tap) {
      const int64_t column = left + tap * row.dilation;
      uint32_t inside = tap == 0 || !kAtEdge ? shared_inside : columns_inside(column, column_step, kColumns, row.width);
      for (int64_t line = 0; line < line_count; ++line) {
        const float* filter = filters[line] + tap * channels + channel;
        F32 weights[kKernel];
        ULNA_UNROLL for (int k = 0; k < kKernel; ++k) weights[k] = in_register(load(filter + k * channels));
        const Element* from = reinterpret_cast<const Element*>(lines[line]) + column * channels + channel;
        if (kAtEdge) keep_opaque(inside);
        ULNA_UNROLL for (int j = 0; j < kColumns; ++j) {
          if (!kAtEdge || (inside >> j & 1) != 0) [[likely]] {
            const F32 input = kKernel == 1 ? read(from, extent) : in_register(read(from, extent));
            ULNA_UNROLL for (int p = 0; p < kPixels; ++p) {
              if (const int k = j - p * kStride; k >= 0 && k < kKernel)
                sums[p] = add_product<Element>(sums[p], input, weights[k]);
            }
          }
          from += step;
          keep_opaque(from);
        }
      }
    }
    float* to = out + channel;
    const F32 low = splat(row.low);
    const F32 high = splat(row.high);
    ULNA_UNROLL for (int p = 0; p < kPixels; ++p, to += channels) {
      if (!kAtEdge || p < pixels) [[likely]]
        store(sizeof(Element) < 4 ? sums[p] : clamp(sums[p], low, high), to, extent);
    }
    if (channel == last_channel) break;
  }
}

template <class Reader, int kKernel, int kStride, int kPixels, class Extent>
[[gnu::noinline]] void depthwise_pixels(const DepthwiseRow& row, Extent extent) {
  const int64_t reach = (kPixels - 1) * row.stride + (row.kernel - 1) * row.dilation;
  for (int64_t x = row.first; x < row.last; x += kPixels) {
    const int64_t left = x * row.stride - row.pad;
    if (left >= 0 && left + reach < row.width && x + kPixels <= row.last)
      depthwise_block<Reader, kKernel, kStride, kPixels, false>(row, x, extent);
    else
      depthwise_block<Reader, kKernel, kStride, kPixels, true>(row, x, extent);
  }
}

template <class Reader, int kKernel, int kStride>
void depthwise_shaped(const DepthwiseRow& row) {
  const int64_t pixels = row.last - row.first;
  // Where there are registers for it, a longer block loads less from the second-level cache.
  if constexpr (kLanes == 16 && kKernel > 1 && sizeof(typename Reader::Element) == 4)
    if (pixels % 14 == 0) return depthwise_pixels<Reader, kKernel, kStride, 14>(row, Whole{});
  if ((pixels + 6) / 7 * 7 < (pixels + 7) / 8 * 8)
    depthwise_pixels<Reader, kKernel, kStride, 7>(row, Whole{});
  else
    depthwise_pixels<Reader, kKernel, kStride, 8>(row, Whole{});
}

template <class Reader>
void depthwise(const DepthwiseRow& row) {
  const auto is = [&](int kernel, int stride) {
    return row.kernel == kernel && row.stride == stride && row.dilation == 1;
  };
  if (row.channels < kLanes)
    depthwise_pixels<Reader, 1, 1, 4>(row, Part{row.channels});
  else if (is(3, 1))
    depthwise_shaped<Reader, 3, 1>(row);
  else if (is(3, 2))
    depthwise_shaped<Reader, 3, 2>(row);
  else if (is(5, 1))
    depthwise_shaped<Reader, 5, 1>(row);
  else if (is(5, 2))
    depthwise_shaped<Reader, 5, 2>(row);
  else
    depthwise_shaped<Reader, 1, 1>(row);
}

void depthwise_words(const DepthwiseRow& row) {
  if (row.channels < kLanes)
    depthwise_pixels<WordReader, 1, 1, 4>(row, Part{row.channels});
  else
    depthwise_pixels<WordReader, 1, 1, 8>(row, Whole{});
}

// Calls finish(result, x) on each vector that `combine` has folded from `start`.
template <class T, class Combine, class Finish>
ULNA_INLINE void pool(const PoolRow& given, T start, const Combine& combine, const Finish& finish) {
  constexpr int64_t kWidth = HWY_LANES(T);
  const hn::ScalableTag<T> d;
  const PoolRow row = given;
  const int64_t channels = row.channels;
  const int64_t step = row.dilation * channels;
  T* to = static_cast<T*>(row.out);
  for (int64_t x = row.first; x < row.last; ++x, to += channels) {
    int64_t left = x * row.stride - row.pad;
    const int64_t end = smaller(left + row.kernel * row.dilation, row.width) * channels;
    if (left < 0) left += (row.dilation - 1 - left) / row.dilation * row.dilation;
    const auto fold = [&]<int kVectors>(int64_t channel, auto extent) ULNA_LAMBDA {
      hn::Vec<decltype(d)> results[kVectors];
      ULNA_UNROLL for (auto& result : results) result = hn::Set(d, start);
      for (int64_t line = 0; line < row.line_count; ++line) {
        const T* from = reinterpret_cast<const T*>(row.lines[line]) + channel;
        for (int64_t at = left * channels; at < end; at += step) {
          ULNA_UNROLL for (int v = 0; v < kVectors; ++v) results[v] =
              combine(results[v], load(d, from + at + v * kWidth, extent));
        }
      }
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) store(d, finish(results[v], x), to + channel + v * kWidth, extent);
    };
    if (channels >= kWidth) {
      int64_t channel = 0;
      for (; channel + 4 * kWidth <= channels; channel += 4 * kWidth) fold.template operator()<4>(channel, Whole{});
      for (; channel + 2 * kWidth <= channels; channel += 2 * kWidth) fold.template operator()<2>(channel, Whole{});
      for (; channel < channels; channel += kWidth)
        fold.template operator()<1>(smaller(channel, channels - kWidth), Whole{});
    } else if (end - channels + kWidth <= row.width * channels && (row.last - x) * channels >= kWidth) {
      fold.template operator()<1>(0, Whole{});  // What spills over is overwritten by the next pixels.
    } else {
      fold.template operator()<1>(0, Part{channels});
    }
  }
}

void average(const PoolRow& row) {
  pool(
      row, 0.0F, [](F32 a, F32 b) { return a + b; },
      [&](F32 sum, int64_t x) { return sum / splat(larger(row.counts[x] * row.line_factor, 1.0F)); });
}

void max_floats(const PoolRow& row) {
  pool(row, -kInfinity, [](F32 a, F32 b) { return maximum(a, b); }, [](F32 result, int64_t) { return result; });
}

template <class T>
void max_bytes(const PoolRow& row) {
  pool(
      row, hwy::LowestValue<T>(), [](auto a, auto b) { return hn::Max(a, b); },
      [](auto result, int64_t) { return result; });
}

}  // namespace

extern const WindowRoutines kWindows = {
    depthwise<FloatReader>, depthwise<ByteReader>, depthwise_words, average, max_floats,
    max_bytes<int8_t>,      max_bytes<uint8_t>};

}  // namespace ulna::cpu::ULNA_SET
