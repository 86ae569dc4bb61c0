// Operators that search or sum along the lines of one axis: [outer, length, inner].
#include <bit>
#include <cmath>

#include "backends/cpu/float_step.h"
#include "backends/cpu/work.h"
#include "ulna/ops/reduce.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kWidestStrip = 256;

struct Lines {
  Lines(const Shape& shape, int64_t axis)
      : length(shape[axis]), inner(shape.count(shape.axis(axis) + 1, shape.rank())), count(shape.count() / length) {}

  // Where a line starts, in a tensor whose lines are so long.
  int64_t start(int64_t line, int64_t of_length) const { return line / inner * of_length * inner + line % inner; }

  // Calls work(first line, lines) for runs of neighbours.
  template <class Work>
  void for_strips(int64_t first, int64_t last, int64_t widest, const Work& work) const {
    for (int64_t lines = 0; first < last; first += lines) {
      lines = std::min({widest, inner - first % inner, last - first});
      work(first, lines);
    }
  }

  int64_t length, inner, count;
};

// Rises with the number, or falls with a `flip` of -1. NaN is above all numbers.
int32_t rank_of(float x, int32_t flip) {
  const auto size = std::bit_cast<int32_t>(std::abs(x));
  return (std::isnan(x) ? INT32_MAX : x < 0 ? -size : size) ^ flip;
}

// A key holds the rank above the inverted index. Candidates gather until there are `room`, and then the best `k` stay.
void find_top(const Isa& isa, const float* in, const Lines& lines, int64_t k, int64_t room, bool largest,
              int64_t* keys) {
  const int32_t flip = largest ? 0 : -1;
  const float sign = largest ? 1 : -1;
  int64_t found = 0;
  float bar = NAN;
  const int64_t stride = lines.inner;
  const auto consider = [&](int64_t i) {
    const float x = in[i * stride];
    if (x * sign <= bar) return;
    keys[found++] = int64_t{rank_of(x, flip)} * (int64_t{1} << 32) + (UINT32_MAX - i);
    if (found < room) return;
    std::nth_element(keys, keys + k - 1, keys + found, std::greater());
    found = k;
    bar = in[(UINT32_MAX - static_cast<uint32_t>(keys[k - 1])) * stride] * sign;
  };
  constexpr int64_t kBlock = 512;
  int32_t above[kBlock + kPadding];
  for (int64_t first = 0; stride == 1 && first < lines.length; first += kBlock)
    for (const int32_t i :
         std::span(above, isa.rows.list_above(in + first, std::min(kBlock, lines.length - first), sign, bar, above)))
      consider(first + i);
  for (int64_t i = 0; stride > 1 && i < lines.length; ++i) consider(i);
  std::nth_element(keys, keys + k - 1, keys + found, std::greater());
  std::sort(keys, keys + k, std::greater());
}

// As the reference does, it sums in doubles. With kWidth lines `spacing` apart, their sums don't wait for each other.
// With 0, it takes `width` neighbours.
template <int kWidth>
void sum_lines(const ops::Accumulate& op, const Lines& lines, const float* from, float* to, int64_t width,
               int64_t spacing) {
  const int64_t step = op.reverse ? -lines.inner : lines.inner;
  const bool is_exclusive = op.exclusive;
  double totals[kWidth > 0 ? kWidth : kWidestStrip] = {};
  int64_t at = op.reverse ? (lines.length - 1) * lines.inner : 0;
  for (int64_t left = lines.length; left > 0; --left, at += step) {
    for (int64_t i = 0; i < (kWidth > 0 ? kWidth : width); ++i) {
      const int64_t place = at + i * (kWidth > 0 ? spacing : 1);
      const double before = std::exchange(totals[i], totals[i] + from[place]);
      to[place] = static_cast<float>(is_exclusive ? before : totals[i]);
    }
  }
}

}  // namespace

std::optional<Step> arg_reduce(const Request& request) {
  const Node& node = request.node;
  const ops::ArgReduce op = *node.op.as<ops::ArgReduce>();
  return float_step(request, "arg reduce", [=, &isa = request.isa](Inputs in, Outputs, int threads) {
    const Lines lines(in[0].shape(), op.axis);
    require(lines.length <= INT32_MAX, "an axis of {} is too long to search", lines.length);
    const Split split =
        Split::by_cost(lines.count, 10 + static_cast<double>(lines.length) / 3, threads, lines.inner == 1 ? 1 : 16);
    return Launch{[=, &isa](const Call& call) {
      split.run(call, [&](int64_t first, int64_t last, int) {
        lines.for_strips(first, last, lines.inner, [&](int64_t line, int64_t count) {
          isa.columns.find_best(
              {call.input<float>(0) + lines.start(line, lines.length), lines.length, lines.inner, count}, op.largest,
              op.last_of_equals, call.output<int64_t>() + line);
        });
      });
    }};
  });
}

std::optional<Step> top_k(const Request& request) {
  const ops::TopK op = *request.node.op.as<ops::TopK>();
  return float_step(request, "top k", [op, &isa = request.isa](Inputs in, Outputs out, int threads) {
    const Lines lines(in[0].shape(), op.axis);
    require(lines.length <= INT32_MAX, "an axis of {} is too long to search", lines.length);
    const int64_t k = out[0].shape()[op.axis];
    const int64_t room = std::min(2 * k + 4, lines.length + 1);
    const Split split = Split::by_cost(lines.count, static_cast<double>(lines.length + 100 * k), threads);
    const auto run = [=, &isa](const Call& call) {
      split.run(call, [&](int64_t first, int64_t last, int worker) {
        auto* keys = call.worker_scratch<int64_t>(worker);
        for (int64_t line = first; line < last; ++line) {
          const float* from = call.input<float>(0) + lines.start(line, lines.length);
          find_top(isa, from, lines, k, room, op.largest, keys);
          for (int64_t i = 0, at = lines.start(line, k); i < k; ++i, at += lines.inner) {
            const int64_t index = UINT32_MAX - static_cast<uint32_t>(keys[i]);
            call.output<float>(0)[at] = from[index * lines.inner];
            call.output<int64_t>(1)[at] = index;
          }
        }
      });
    };
    return Launch{run, 0, room * sizeof(int64_t)};
  });
}

std::optional<Step> accumulate(const Request& request) {
  const ops::Accumulate op = *request.node.op.as<ops::Accumulate>();
  if (op.multiply || !request.node.inputs[1]->is_constant()) return std::nullopt;
  return float_step(request, "accumulate", [op](Inputs in, Outputs, int threads) {
    const Lines lines(in[0].shape(), in[1].item<int64_t>());
    const Split split =
        Split::by_cost(lines.count, static_cast<double>(lines.length) * 2, threads, lines.inner == 1 ? 1 : 16);
    return Launch{[=](const Call& call) {
      split.run(call, [&](int64_t first, int64_t last, int) {
        const float* from = call.input<float>(0);
        auto* to = call.output<float>();
        for (; lines.inner == 1 && first + 4 <= last; first += 4)
          sum_lines<4>(op, lines, from + first * lines.length, to + first * lines.length, 4, lines.length);
        lines.for_strips(first, last, kWidestStrip, [&](int64_t line, int64_t count) {
          const int64_t at = lines.start(line, lines.length);
          (count == 1 ? sum_lines<1> : sum_lines<0>)(op, lines, from + at, to + at, count, 1);
        });
      });
    }};
  });
}

}  // namespace ulna::cpu
