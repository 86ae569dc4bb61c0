// Routines that combine the elements of a row, or several rows.
#include "backends/cpu/vector/math.h"

namespace ulna::cpu::ULNA_SET {
namespace {

// Long sums are made of parts of so many terms, which keeps their rounding error small.
constexpr int64_t kPartLength = 256;

template <Fold kFold>
struct Folder {
  ULNA_INLINE static F32 start() {
    return splat(kFold == Fold::max ? -kInfinity : kFold == Fold::min ? kInfinity : 0.0F);
  }
  ULNA_INLINE static F32 merge(F32 a, F32 b) {
    return kFold == Fold::max ? maximum(a, b) : kFold == Fold::min ? minimum(a, b) : a + b;
  }
  ULNA_INLINE static F32 add(F32 total, F32 x) {
    return kFold == Fold::sum_square ? hn::MulAdd(x, x, total) : merge(total, x);
  }
  ULNA_INLINE static float across_lanes(F32 v) {
    if (kFold != Fold::max && kFold != Fold::min) return sum_of_lanes(v);
    if (!hn::AllTrue(Floats(), v == v)) return __builtin_nanf("");
    return hn::GetLane(kFold == Fold::max ? hn::MaxOfLanes(Floats(), v) : hn::MinOfLanes(Floats(), v));
  }
};

// Folds term(index, extent) over a row.
template <Fold kFold, class Term>
ULNA_INLINE float fold(int64_t count, const Term& term) {
  using F = Folder<kFold>;
  F32 total = F::start();
  int64_t i = 0;
  while (i + 4 * kLanes <= count) {
    F32 parts[4] = {F::start(), F::start(), F::start(), F::start()};
    for (const int64_t end = smaller(count, i + 4 * kLanes * kPartLength); i + 4 * kLanes <= end; i += 4 * kLanes) {
      ULNA_UNROLL for (int v = 0; v < 4; ++v) parts[v] = F::add(parts[v], term(i + v * kLanes, Whole{}));
    }
    total = F::merge(total, F::merge(F::merge(parts[0], parts[1]), F::merge(parts[2], parts[3])));
  }
  for_vectors(count - i, [&](int64_t j, auto extent) ULNA_LAMBDA {
    total = F::add(total, inside_or(term(i + j, extent), F::start(), extent));
  });
  return F::across_lanes(total);
}

template <Fold kFold>
ULNA_INLINE float fold_row(const float* in, int64_t count) {
  return fold<kFold>(count, [&](int64_t i, auto extent) ULNA_LAMBDA { return load(in + i, extent); });
}

template <Fold kFold, int kVectors, class Extent>
ULNA_INLINE void fold_strip(const float* in, int64_t rows, int64_t stride, float scale, float* out, Extent extent) {
  using F = Folder<kFold>;
  F32 totals[kVectors];
  ULNA_UNROLL for (F32& total : totals) total = F::start();
  for (int64_t row = 0; row < rows;) {
    F32 parts[kVectors];
    ULNA_UNROLL for (F32& part : parts) part = F::start();
    for (const int64_t end = smaller(rows, row + kPartLength); row < end; ++row) {
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] =
          F::add(parts[v], load(in + row * stride + v * kLanes, extent));
    }
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = F::merge(totals[v], parts[v]);
  }
  ULNA_UNROLL for (int v = 0; v < kVectors; ++v) store(totals[v] * splat(scale), out + v * kLanes, extent);
}

template <class Visitor>
ULNA_INLINE void with_fold(Fold how, const Visitor& visit) {
  switch (how) {
    case Fold::sum:
      return visit.template operator()<Fold::sum>();
    case Fold::sum_square:
      return visit.template operator()<Fold::sum_square>();
    case Fold::max:
      return visit.template operator()<Fold::max>();
    case Fold::min:
      return visit.template operator()<Fold::min>();
  }
}

void fold_rows(Fold how, const float* in, int64_t rows, int64_t count, float scale, float* out) {
  with_fold(how, [&]<Fold kFold>() {
    for (int64_t row = 0; row < rows; ++row) out[row] = scale * fold_row<kFold>(in + row * count, count);
  });
}

void fold_columns(Fold how, const float* in, int64_t rows, int64_t stride, int64_t columns, float scale, float* out) {
  with_fold(how, [&]<Fold kFold>() {
    int64_t i = 0;
    for (; i + 4 * kLanes <= columns; i += 4 * kLanes)
      fold_strip<kFold, 4>(in + i, rows, stride, scale, out + i, Whole{});
    for (; i + 2 * kLanes <= columns; i += 2 * kLanes)
      fold_strip<kFold, 2>(in + i, rows, stride, scale, out + i, Whole{});
    for_vectors(columns - i, [&](int64_t j, auto extent) ULNA_LAMBDA {
      fold_strip<kFold, 1>(in + i + j, rows, stride, scale, out + i + j, extent);
    });
  });
}

// Bytes are folded as unsigned integers, which is exact.
template <Fold kFold>
struct ByteFolder {
  static constexpr uint8_t kStart = kFold == Fold::min ? 255 : 0;
  template <class V>
  ULNA_INLINE static V merge(V a, V b) {
    return kFold == Fold::max ? hn::Max(a, b) : kFold == Fold::min ? hn::Min(a, b) : a + b;
  }
  static int32_t zero_of(const ByteOperand& in, int64_t terms) {
    return kFold == Fold::sum ? in.zero * static_cast<int32_t>(terms) : in.zero;
  }
};

template <Fold kFold>
ULNA_INLINE int32_t fold_byte_row(const uint8_t* in, int64_t count, uint8_t flip) {
  using F = ByteFolder<kFold>;
  const hn::ScalableTag<uint8_t> d;
  const auto start = hn::Set(d, F::kStart);
  auto best = start;
  I32 total = splat(int32_t{F::kStart});
  for_vectors<4 * kLanes>(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    auto bytes = load(d, in + i, extent) ^ hn::Set(d, flip);
    if constexpr (requires { extent.count; }) bytes = hn::IfThenElse(hn::FirstN(d, extent.count), bytes, start);
    if constexpr (kFold == Fold::sum)
      total = total + hn::BitCast(Integers(), hn::SumsOf8(bytes));
    else
      best = F::merge(best, bytes);
  });
  if (kFold == Fold::sum) return hn::GetLane(hn::SumOfLanes(Integers(), total));
  ULNA_UNROLL for (int shift = 0; shift < 32; shift += 8) total =
      F::merge(total, hn::ShiftRightSame(hn::BitCast(Integers(), best), shift) & splat(255));
  return hn::GetLane(kFold == Fold::max ? hn::MaxOfLanes(Integers(), total) : hn::MinOfLanes(Integers(), total));
}

void fold_byte_rows(Fold how, ByteOperand in, int64_t rows, int64_t count, float* out) {
  with_fold(how, [&]<Fold kFold>() {
    const int32_t zero = ByteFolder<kFold>::zero_of(in, count);
    for (int64_t row = 0; row < rows && kFold != Fold::sum_square; ++row)
      out[row] = static_cast<float>(fold_byte_row<kFold>(in.bytes + row * count, count, in.flip) - zero) * in.scale;
  });
}

template <Fold kFold, int kVectors, class Extent>
ULNA_INLINE void fold_byte_strip(ByteOperand in, int64_t rows, int64_t stride, int64_t first, float* out,
                                 Extent extent) {
  using F = ByteFolder<kFold>;
  I32 totals[kVectors];
  ULNA_UNROLL for (I32& total : totals) total = splat(int32_t{F::kStart});
  for (int64_t row = 0; row < rows; ++row) {
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) {
      const auto bytes = load(Narrow<uint8_t>(), in.bytes + row * stride + first + v * kLanes, extent);
      totals[v] = F::merge(totals[v], hn::PromoteTo(Integers(), bytes) ^ splat(in.flip));
    }
  }
  ULNA_UNROLL for (int v = 0; v < kVectors; ++v)
      store(hn::ConvertTo(Floats(), totals[v] - splat(F::zero_of(in, rows))) * splat(in.scale),
            out + first + v * kLanes, extent);
}

// The last vector overlaps the one before.
void fold_byte_columns(Fold how, ByteOperand in, int64_t rows, int64_t stride, int64_t columns, float* out) {
  with_fold(how, [&]<Fold kFold>() {
    if (kFold == Fold::sum_square) return;
    if (columns < kLanes) return fold_byte_strip<kFold, 1>(in, rows, stride, 0, out, Part{columns});
    int64_t i = 0;
    for (; i + 4 * kLanes <= columns; i += 4 * kLanes) fold_byte_strip<kFold, 4>(in, rows, stride, i, out, Whole{});
    for (; i < columns; i += kLanes)
      fold_byte_strip<kFold, 1>(in, rows, stride, smaller(i, columns - kLanes), out, Whole{});
  });
}

int64_t list_above(const float* in, int64_t count, float sign, float bar, int32_t* indices) {
  int64_t found = 0;
  I32 places = hn::Iota(Integers(), 0);
  for_vectors(count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    auto above = hn::Not(load(in + i, extent) * splat(sign) <= splat(bar));
    if constexpr (requires { extent.count; }) above = hn::And(above, hn::FirstN(Floats(), extent.count));
    if (!hn::AllFalse(Floats(), above)) {
      store(Integers(), hn::Compress(places, hn::RebindMask(Integers(), above)), indices + found);
      found += static_cast<int64_t>(hn::CountTrue(Floats(), above));
    }
    places = places + splat(kLanes);
  });
  return found;
}

// A NaN needs no care while the top is sought: it reaches every result through the sum.
template <bool kIsLog, class Scaled>
ULNA_INLINE void softmax_of(const Scaled& scaled, float* out, int64_t count) {
  F32 tops[2] = {splat(-kInfinity), splat(-kInfinity)};
  map_vectors(count, scaled, [&](F32 x, int64_t i, auto extent) ULNA_LAMBDA {
    store(x, out + i, extent);
    const F32 raised = hn::Max(inside_or(x, tops[0], extent), tops[0]);
    tops[0] = tops[1];
    tops[1] = raised;
  });
  const F32 top = hn::MaxOfLanes(Floats(), hn::Max(tops[0], tops[1]));
  F32 sum = splat(0.0F);
  for (int64_t first = 0; first < count; first += kLanes * kPartLength) {
    float* part = out + first;
    F32 part_sum = splat(0.0F);
    map_vectors(
        smaller(count - first, kLanes * kPartLength),
        [&](int64_t i, auto extent) ULNA_LAMBDA { return exp_of_negative(load(part + i, extent) - top); },
        [&](F32 power, int64_t i, auto extent) ULNA_LAMBDA {
          if (!kIsLog) store(power, part + i, extent);
          part_sum = part_sum + inside_or(power, splat(0.0F), extent);
        });
    sum = sum + part_sum;
  }
  const F32 total = hn::SumOfLanes(Floats(), sum);
  const F32 last = kIsLog ? log(total) : splat(1.0F) / total;
  map_vectors(
      count,
      [&](int64_t i, auto extent)
          ULNA_LAMBDA { return kIsLog ? load(out + i, extent) - top - last : load(out + i, extent) * last; },
      [&](F32 x, int64_t i, auto extent) ULNA_LAMBDA { store(x, out + i, extent); });
}

void softmax(const float* in, const float* mask, float* out, int64_t count, float beta, bool is_log) {
  const auto scaled = [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 x = load(in + i, extent) * splat(beta);
    return mask ? x + load(mask + i, extent) : x;
  };
  is_log ? softmax_of<true>(scaled, out, count) : softmax_of<false>(scaled, out, count);
}

void normalize(const NormalizeArgs& row) {
  const NormalizeArgs args = row;
  const auto count = static_cast<float>(args.count);
  const F32 mean = splat(args.centre ? fold_row<Fold::sum>(args.in, args.count) / count : 0.0F);
  const auto centred = [&](int64_t i, auto extent) ULNA_LAMBDA { return load(args.in + i, extent) - mean; };
  const F32 factor = splat(1.0F) / hn::Sqrt(splat(fold<Fold::sum_square>(args.count, centred) / count + args.epsilon));
  if (args.run == 1) {
    const auto finish = [&](int64_t i, auto extent) ULNA_LAMBDA {
      const F32 x = centred(i, extent) * (args.scale ? factor * load(args.scale + i, extent) : factor);
      return args.bias ? x + load(args.bias + i, extent) : x;
    };
    return map_vectors(args.count, finish,
                       [&](F32 x, int64_t i, auto extent) ULNA_LAMBDA { store(x, args.out + i, extent); });
  }
  for (int64_t entry = 0, first = 0; first < args.count; ++entry, first += args.run) {
    const F32 scale = args.scale ? factor * splat(args.scale[entry]) : factor;
    const F32 bias = splat(args.bias ? args.bias[entry] : 0.0F);
    for_vectors(args.run, [&](int64_t i, auto extent) ULNA_LAMBDA {
      store(hn::MulAdd(centred(first + i, extent), scale, bias), args.out + first + i, extent);
    });
  }
}

void local_normalize(const LocalArgs& given) {
  const LocalArgs args = given;
  for_vectors(args.count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    F32 sum = splat(0.0F);
    for (int64_t tap = 0; tap < args.taps; ++tap) {
      const F32 x = load(args.neighbours + i + tap * args.step, extent);
      sum = hn::MulAdd(x, x, sum);
    }
    const F32 base = hn::MulAdd(sum, splat(args.alpha), splat(args.bias));
    const F32 root = hn::Sqrt(base);
    const F32 power = args.beta == 0.5F    ? root
                      : args.beta == 0.75F ? root * hn::Sqrt(root)
                                           : pow(base, splat(args.beta));
    store(load(args.in + i, extent) / power, args.out + i, extent);
  });
}

// The usual case, with all that a pixel needs in registers. kVectors cover its width, or with 0 any number do.
template <int kVectors>
void blend_pairs(const SampleArgs& given) {
  const SampleArgs args = given;
  const int64_t last = args.width - kLanes;
  float* to = args.out;
  for (int64_t i = 0; i < args.count; ++i, to += args.width) {
    const float* first = args.in + args.indices[2 * i] * args.width;
    const float* second = args.in + args.indices[2 * i + 1] * args.width;
    const F32 first_weight = splat(args.weights[2 * i]);
    const F32 second_weight = splat(args.weights[2 * i + 1]);
    const auto blend = [&](int64_t at) ULNA_LAMBDA {
      store(hn::MulAdd(second_weight, load(second + at), first_weight * load(first + at)), to + at);
    };
    ULNA_UNROLL for (int v = 0; v + 1 < kVectors; ++v) blend(v * kLanes);
    for (int64_t at = 0; kVectors == 0 && at < last; at += kLanes) blend(at);
    blend(last);
  }
}

// Pixels narrower than a vector, or any number of taps.
void blend_any(const SampleArgs& given) {
  const SampleArgs args = given;
  for (int64_t i = 0; i < args.count; ++i) {
    const int64_t* indices = args.indices + i * args.taps;
    const float* weights = args.weights + i * args.taps;
    if (args.width == 1) {
      float sum = weights[0] * args.in[indices[0]];
      for (int64_t t = 1; t < args.taps; ++t) sum += weights[t] * args.in[indices[t]];
      args.out[i] = sum;
      continue;
    }
    for_vectors(args.width, [&](int64_t at, auto extent) ULNA_LAMBDA {
      F32 sum = splat(weights[0]) * load(args.in + indices[0] * args.width + at, extent);
      for (int64_t t = 1; t < args.taps; ++t)
        sum = hn::MulAdd(splat(weights[t]), load(args.in + indices[t] * args.width + at, extent), sum);
      store(sum, args.out + i * args.width + at, extent);
    });
  }
}

void blend_single_pairs(const SampleArgs& given) {
  const SampleArgs args = given;
  for (int64_t i = 0; i < args.count; ++i)
    args.out[i] =
        args.weights[2 * i] * args.in[args.indices[2 * i]] + args.weights[2 * i + 1] * args.in[args.indices[2 * i + 1]];
}

void sample(const SampleArgs& args) {
  if (args.taps == 2 && args.width == 1) return blend_single_pairs(args);
  if (args.taps != 2 || args.width < kLanes) return blend_any(args);
  constexpr void (*kByVectors[])(const SampleArgs&) = {blend_pairs<0>, blend_pairs<1>, blend_pairs<2>, blend_pairs<3>,
                                                       blend_pairs<4>};
  const int64_t vectors = (args.width + kLanes - 1) / kLanes;
  kByVectors[vectors <= 4 ? vectors : 0](args);
}

void accumulate(const float* from, int64_t from_stride, const float* factors, float* to, int64_t to_stride,
                int64_t rows, int64_t width) {
  for (int64_t row = 0; row < rows; ++row, from += from_stride, to += to_stride) {
    int64_t i = 0;
    for (; i + kLanes <= width; i += kLanes)
      store(factors ? hn::MulAdd(load(from + i), load(factors + i), load(to + i)) : load(to + i) + load(from + i),
            to + i);
    for (; i < width; ++i) to[i] += factors ? from[i] * factors[i] : from[i];
  }
}

// In two passes, since one would be a single long chain of steps.
void lstm_cell(const CellArgs& given) {
  const CellArgs args = given;
  const auto gate = [&](int index, int64_t i, auto extent) ULNA_LAMBDA {
    return load(args.projected + index * args.units + i, extent) +
           load(args.recurrent + index * args.units + i, extent);
  };
  map_vectors<2>(
      args.units,
      [&](int64_t i, auto extent) ULNA_LAMBDA {
        const F32 kept = gated(load(args.cell + i, extent), gate(1, i, extent));
        return clamp(kept + gated_tanh(gate(2, i, extent), gate(0, i, extent)), splat(-args.cell_bound),
                     splat(args.cell_bound));
      },
      [&](F32 cell, int64_t i, auto extent) ULNA_LAMBDA { store(cell, args.cell + i, extent); });
  map_vectors<2>(
      args.units,
      [&](int64_t i, auto extent) ULNA_LAMBDA { return gated_tanh(load(args.cell + i, extent), gate(3, i, extent)); },
      [&](F32 hidden, int64_t i, auto extent) ULNA_LAMBDA { store(hidden, args.hidden + i, extent); });
}

void gru_cell(const CellArgs& given) {
  const CellArgs args = given;
  const auto next = [&](int64_t i, auto extent) ULNA_LAMBDA {
    const auto part = [&](const float* gates, int index)
                          ULNA_LAMBDA { return load(gates + index * args.units + i, extent); };
    const F32 update = sigmoid(part(args.projected, 0) + part(args.recurrent, 0));
    const F32 reset = gated(part(args.recurrent, 2), part(args.projected, 1) + part(args.recurrent, 1));
    const F32 candidate = tanh(reset + part(args.projected, 2));
    return hn::MulAdd(update, load(args.hidden + i, extent), (splat(1.0F) - update) * candidate);
  };
  map_vectors<2>(args.units, next,
                 [&](F32 hidden, int64_t i, auto extent) ULNA_LAMBDA { store(hidden, args.hidden + i, extent); });
}

}  // namespace

extern const RowRoutines kRows = {fold_rows, fold_columns,    fold_byte_rows, fold_byte_columns, list_above, softmax,
                                  normalize, local_normalize, sample,         accumulate,        lstm_cell,  gru_cell};

}  // namespace ulna::cpu::ULNA_SET
