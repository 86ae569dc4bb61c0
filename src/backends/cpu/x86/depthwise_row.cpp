#include "backends/cpu/x86/dots.h"

namespace ulna::cpu::ULNA_SET {
namespace {

constexpr int kBlock = 4 * kLanes;
using ByteLanes = hn::ScalableTag<uint8_t>;

// Bytes outside the line become `padding`.
ULNA_INLINE Bytes load_across_edge(const uint8_t* line, int64_t offset, int64_t length, Bytes padding) {
  const ByteLanes d;
  const int64_t first = larger<int64_t>(-offset, 0);
  const int64_t last = smaller<int64_t>(length - offset, kBlock);
#if HWY_TARGET <= HWY_AVX3
  return {_mm512_mask_loadu_epi8(padding.raw, hn::FirstN(d, last).raw & ~hn::FirstN(d, first).raw, line + offset)};
#else
  uint8_t bytes[kBlock];
  store(d, padding, bytes);
  __builtin_memcpy(bytes + first, line + offset + first, last - first);
  return load(d, bytes);
#endif
}

// A block of three lines. Each lane holds one channel's column, in the order that `to_bytes` undoes.
struct Column {
  RawIntegers vectors[4];
};

ULNA_INLINE Column interleaved(Bytes top, Bytes middle, Bytes bottom) {
  const auto upper = [&](auto unpack) ULNA_LAMBDA { return unpack(top.raw, middle.raw); };
  const auto low = [](auto a, auto b) ULNA_LAMBDA { return ULNA_X86(unpacklo_epi8)(a, b); };
  const auto high = [](auto a, auto b) ULNA_LAMBDA { return ULNA_X86(unpackhi_epi8)(a, b); };
  return {{raw(I32{ULNA_X86(unpacklo_epi16)(upper(low), low(bottom.raw, bottom.raw))}),
           raw(I32{ULNA_X86(unpackhi_epi16)(upper(low), low(bottom.raw, bottom.raw))}),
           raw(I32{ULNA_X86(unpacklo_epi16)(upper(high), high(bottom.raw, bottom.raw))}),
           raw(I32{ULNA_X86(unpackhi_epi16)(upper(high), high(bottom.raw, bottom.raw))})}};
}

// Each window has kNew columns that the one before lacks.
template <int kNew, int kParts>
void convolve(const DotRow& given) {
  const DotRow row = given;
  const Rescaling how = *row.rescaling;
  const ByteLanes d;
  const Bytes flip = hn::Set(d, row.flip);
  const Bytes padding = hn::Set(d, row.zero);
  const auto column_at = [&](int64_t offset) ULNA_LAMBDA {
    Bytes lines[3];
    const auto line = [&](int i) ULNA_LAMBDA { return reinterpret_cast<const uint8_t*>(row.lines[i]); };
    if (offset >= 0 && offset <= row.length - kBlock) [[likely]] {
      ULNA_UNROLL for (int i = 0; i < 3; ++i) lines[i] = load(d, line(i) + offset);
    } else if (offset <= -kBlock || offset >= row.length) {
      const RawIntegers zeros = raw(I32{(padding ^ flip).raw});
      return Column{{zeros, zeros, zeros, zeros}};
    } else {
      ULNA_UNROLL for (int i = 0; i < 3; ++i) lines[i] = load_across_edge(line(i), offset, row.length, padding);
    }
    return interleaved(lines[0] ^ flip, lines[1] ^ flip, lines[2] ^ flip);
  };

  const int32_t* filters = row.filters;
  for (int64_t block = 0; block < row.out_step; block += kBlock, filters += (1 + 3 * kParts) * kBlock) {
    const int64_t channel = larger<int64_t>(smaller(block, row.out_step - kBlock), 0);
    int64_t offset = row.first + channel;
    Column columns[3];
    ULNA_UNROLL for (int i = kNew; i < 3; ++i) columns[i] = column_at(offset + (i - kNew) * row.column_step);
    for (int64_t place = channel; place < row.out_length; place += row.out_step, offset += row.in_step) {
      ULNA_UNROLL for (int i = 0; i < 3; ++i) columns[i] =
          i + kNew < 3 ? columns[i + kNew] : column_at(offset + i * row.column_step);
      F32 scaled[4];
      ULNA_UNROLL for (int v = 0; v < 4; ++v) {
        const auto filter = [&](int i) ULNA_LAMBDA { return raw(load(Integers(), filters + i * kBlock + v * kLanes)); };
        RawIntegers sum = filter(0);
        ULNA_UNROLL for (int i = 0; i < 3 * kParts; ++i) sum =
            ByteDot::step(sum, columns[i % 3].vectors[v], filter(1 + i));
        scaled[v] = hn::ConvertTo(Floats(), wrapped(sum));
      }
      scale_sums(scaled, how, [&](int v) ULNA_LAMBDA { return block + v * kLanes; });
      const Bytes bytes = to_bytes(scaled[0], scaled[1], scaled[2], scaled[3], how.packed);
      // What spills over is overwritten by the next windows.
      if (place + kBlock <= row.out_length) [[likely]]
        store(d, bytes, row.out + place);
      else
        store(d, bytes, row.out + place, Part{row.out_length - place});
    }
  }
}

}  // namespace

void depthwise_dots(const DotRow& row) {
  constexpr void (*kKernels[3][2])(const DotRow&) = {
      {convolve<1, 1>, convolve<1, 2>}, {convolve<2, 1>, convolve<2, 2>}, {convolve<3, 1>, convolve<3, 2>}};
  kKernels[row.in_step == row.column_step ? 0 : row.in_step == 2 * row.column_step ? 1 : 2][row.parts - 1](row);
}

}  // namespace ulna::cpu::ULNA_SET
