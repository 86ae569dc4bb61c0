// Routines that work down the columns of a matrix, with a column in each lane.
#include "backends/cpu/vector/math.h"
#include "backends/cpu/vector/transposes.h"

namespace ulna::cpu::ULNA_SET {
namespace {

// Integers in the order of the floats, with the best last and NaN above all.
ULNA_INLINE I32 merit(F32 x, I32 flip) {
  const I32 sign = hn::ShiftRight<31>(hn::BitCast(Integers(), x)) ^ flip;
  const I32 size = hn::BitCast(Integers(), hn::Abs(x));
  return hn::IfThenElse(size > splat(0x7f800000), splat(INT32_MAX), (size ^ sign) - sign);
}

struct Best {
  I32 merits, rows;
};

// With `ties` of 1, the last of equals wins.
template <class Extent>
ULNA_INLINE Best best_of(const float* in, int64_t rows, int64_t stride, I32 flip, I32 ties, Extent extent) {
  Best best = {splat(INT32_MIN + 1), splat(0)};
  I32 row = splat(0);
  for (int64_t left = rows; left > 0; --left, in += stride, row = row + splat(1)) {
    const I32 next = merit(load(in, extent), flip);
    best.rows = hn::IfThenElse(next > best.merits - ties, row, best.rows);
    best.merits = hn::Max(best.merits, next);
  }
  return best;
}

// Dense numbers are taken as a matrix that is a vector wide, and the rest as one short row.
int64_t best_in_row(const float* in, int64_t count, I32 flip, bool last_of_equals) {
  int32_t top = INT32_MIN;
  int64_t found = 0;
  const auto search = [&](int64_t first, int64_t rows, int64_t lanes, auto extent) ULNA_LAMBDA {
    const Best best = best_of(in + first, rows, kLanes, flip, splat(last_of_equals ? 1 : 0), extent);
    int32_t merits[kLanes], places[kLanes];
    store(Integers(), best.merits, merits);
    store(Integers(), best.rows, places);
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t index = first + int64_t{places[lane]} * kLanes + lane;
      const bool wins = merits[lane] > top || (merits[lane] == top && (index > found) == last_of_equals);
      top = wins ? merits[lane] : top;
      found = wins ? index : found;
    }
  };
  if (count >= kLanes) search(0, count / kLanes, kLanes, Whole{});
  if (const int64_t rest = count % kLanes; rest > 0) search(count - rest, 1, rest, Part{rest});
  return found;
}

void find_best(const Columns& columns, bool largest, bool last_of_equals, int64_t* out) {
  const I32 flip = splat(largest ? 0 : -1);
  if (columns.stride == 1) {
    *out = best_in_row(columns.in, columns.rows, flip, last_of_equals);
    return;
  }
  for_vectors(columns.count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    int32_t rows[kLanes];
    store(Integers(),
          best_of(columns.in + i, columns.rows, columns.stride, flip, splat(last_of_equals ? 1 : 0), extent).rows,
          rows);
    for (int64_t lane = 0; lane < smaller<int64_t>(kLanes, columns.count - i); ++lane) out[i + lane] = rows[lane];
  });
}

template <int kVectors, class Extent>
ULNA_INLINE void softmax_strip(const Columns columns, int64_t first, float* out, F32 beta, bool is_log, Extent extent) {
  constexpr int64_t kPartLength = 256;
  const auto scaled = [&](int64_t row, int v) ULNA_LAMBDA {
    return load(columns.in + row * columns.stride + first + v * kLanes, extent) * beta;
  };
  const auto result = [&](int64_t row, int v) ULNA_LAMBDA { return out + row * columns.stride + first + v * kLanes; };
  F32 tops[kVectors], totals[kVectors], parts[kVectors], powers[kVectors];
  ULNA_UNROLL for (int v = 0; v < kVectors; ++v) tops[v] = scaled(0, v), totals[v] = splat(0.0F);
  for (int64_t row = 1; row < columns.rows; ++row) {
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) tops[v] = hn::Max(tops[v], scaled(row, v));
  }
  for (int64_t row = 0; row < columns.rows;) {
    ULNA_UNROLL for (F32& part : parts) part = splat(0.0F);
    for (const int64_t end = smaller(columns.rows, row + kPartLength); row < end; ++row) {
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) powers[v] = exp_of_negative(scaled(row, v) - tops[v]);
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) parts[v] = parts[v] + powers[v];
      ULNA_UNROLL for (int v = 0; v < kVectors; ++v) if (!is_log) store(powers[v], result(row, v), extent);
    }
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v) totals[v] = totals[v] + parts[v];
  }
  ULNA_UNROLL for (F32& total : totals) total = is_log ? log(total) : splat(1.0F) / total;
  for (int64_t row = 0; row < columns.rows; ++row) {
    ULNA_UNROLL for (int v = 0; v < kVectors; ++v)
        store(is_log ? scaled(row, v) - tops[v] - totals[v] : load(result(row, v), extent) * totals[v], result(row, v),
              extent);
  }
}

void softmax(const Columns& columns, float* out, float beta, bool is_log) {
  int64_t i = 0;
  for (; i + 4 * kLanes <= columns.count; i += 4 * kLanes)
    softmax_strip<4>(columns, i, out, splat(beta), is_log, Whole{});
  for_vectors(columns.count - i, [&](int64_t j, auto extent) ULNA_LAMBDA {
    softmax_strip<1>(columns, i + j, out, splat(beta), is_log, extent);
  });
}

void deviations(const Columns& given, const float* means, float* out) {
  const Columns columns = given;
  for_vectors(columns.count, [&](int64_t i, auto extent) ULNA_LAMBDA {
    const F32 mean = load(means + i, extent);
    F32 sums[2] = {splat(0.0F), splat(0.0F)};
    for (int64_t row = 0; row < columns.rows; ++row) {
      const F32 x = load(columns.in + row * columns.stride + i, extent) - mean;
      const F32 sum = hn::MulAdd(x, x, sums[0]);
      sums[0] = sums[1];
      sums[1] = sum;
    }
    store(sums[0] + sums[1], out + i, extent);
  });
}

void standardize(const Columns& given, const float* means, const float* factors, const float* biases, float* out) {
  const Columns columns = given;
  for (int64_t at = 0; at < columns.rows * columns.stride; at += columns.stride) {
    for_vectors(columns.count, [&](int64_t i, auto extent) ULNA_LAMBDA {
      const F32 x = load(columns.in + at + i, extent) - load(means + i, extent);
      store(hn::MulAdd(x, load(factors + i, extent), load(biases + i, extent)), out + at + i, extent);
    });
  }
}

struct Complex {
  ULNA_INLINE Complex operator+(Complex other) const { return {real + other.real, imaginary + other.imaginary}; }
  ULNA_INLINE Complex operator-(Complex other) const { return {real - other.real, imaginary - other.imaginary}; }
  ULNA_INLINE Complex times_minus_i() const { return {imaginary, hn::Neg(real)}; }
  ULNA_INLINE Complex times(const float* root) const {
    const F32 cosine = splat(root[0]);
    const F32 sine = splat(root[1]);
    return {hn::NegMulAdd(imaginary, sine, real * cosine), hn::MulAdd(real, sine, imaginary * cosine)};
  }
  F32 real, imaginary;
};

// One pass of Stockham's transform, which needs no reordering. `done` is the product of the earlier radices. A kRadix
// of 0 takes any odd one.
template <int kRadix>
void fourier_pass(const float* from, float* to, int64_t length, int64_t done, int radix, const float* roots) {
  const int64_t spacing = length / radix;
  for (int64_t first = 0; first < spacing; first += done) {
    for (int64_t q = 0; q < done; ++q) {
      const auto get = [&](int64_t k) ULNA_LAMBDA {
        const float* at = from + (first + q + k * spacing) * 2 * kLanes;
        return Complex{load(at), load(at + kLanes)};
      };
      const auto put = [&](int64_t k, Complex x) ULNA_LAMBDA {
        float* at = to + (first * radix + q + k * done) * 2 * kLanes;
        const Complex turned = k == 0 ? x : x.times(roots + 2 * first * k);
        store(turned.real, at);
        store(turned.imaginary, at + kLanes);
      };
      if constexpr (kRadix == 2) {
        const Complex a = get(0), b = get(1);
        put(0, a + b);
        put(1, a - b);
      } else if constexpr (kRadix == 4) {
        const Complex a = get(0), b = get(1), c = get(2), d = get(3);
        const Complex across = (b - d).times_minus_i();
        put(0, (a + c) + (b + d));
        put(1, (a - c) + across);
        put(2, (a + c) - (b + d));
        put(3, (a - c) - across);
      } else {
        // Terms j and radix - j have conjugate roots, and so have results k and radix - k.
        for (int k = 0; 2 * k < radix; ++k) {
          Complex even = get(0);
          Complex odd = {splat(0.0F), splat(0.0F)};
          for (int j = 1, turn = k; 2 * j < radix; ++j, turn += turn + k >= radix ? k - radix : k) {
            const F32 cosine = splat(roots[2 * turn * spacing]);
            const F32 sine = splat(roots[2 * turn * spacing + 1]);
            const Complex sum = get(j) + get(radix - j);
            const Complex difference = get(j) - get(radix - j);
            even = {hn::MulAdd(sum.real, cosine, even.real), hn::MulAdd(sum.imaginary, cosine, even.imaginary)};
            odd = {hn::NegMulAdd(difference.imaginary, sine, odd.real),
                   hn::MulAdd(difference.real, sine, odd.imaginary)};
          }
          put(k, even + odd);
          if (k > 0) put(radix - k, even - odd);
        }
      }
    }
  }
}

float* fourier(const FourierArgs& args) {
  float* arrays[] = {args.signals, args.spare};
  int pass = 0;
  for (int64_t done = 1; done < args.length; done *= args.radices[pass++]) {
    const int radix = args.radices[pass];
    (radix == 4   ? fourier_pass<4>
     : radix == 2 ? fourier_pass<2>
                  : fourier_pass<0>)(arrays[pass % 2], arrays[1 - pass % 2], args.length, done, radix, args.roots);
  }
  return arrays[pass % 2];
}

}  // namespace

extern const ColumnRoutines kColumns = {kLanes,      find_best, softmax,           deviations,
                                        standardize, fourier,   transpose<uint8_t>};

}  // namespace ulna::cpu::ULNA_SET
