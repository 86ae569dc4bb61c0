// Reductions, as one pass for each run of neighbouring axes.
#include "ulna/ops/reduce.h"

#include "backends/cpu/float_step.h"
#include "backends/cpu/work.h"
#include "ulna/ops/pool.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kStripWidth = 32;
constexpr int64_t kShortRow = 15;

// [outer, length, inner] -> [outer, inner]
struct Pass {
  int64_t outer, length, inner;
  Fold fold;
  float scale = 1;
  Split split = {};
  size_t result_at = 0;
};

// Rows that would not fill a vector are turned into columns.
void fold_short_rows(const Isa& isa, const Pass& pass, const float* from, int64_t rows, float* to) {
  constexpr int64_t kRowsAtOnce = 128;
  alignas(64) float columns[kShortRow * kRowsAtOnce];
  for (int64_t row = 0; row < rows; row += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - row);
    isa.conversions.transpose(from + row * pass.length, pass.length, columns, kRowsAtOnce, count, pass.length);
    isa.rows.fold_columns(pass.fold, columns, pass.length, kRowsAtOnce, count, pass.scale, to + row);
  }
}

// Calls fold(where they start in the input, the first result, how many) for runs of neighbouring results.
template <class Folder>
void for_strips(const Pass& pass, const Call& call, const Folder& fold) {
  pass.split.run(call, [&](int64_t first, int64_t last, int) {
    for (int64_t count = 0; first < last; first += count) {
      const int64_t column = first % pass.inner;
      count = pass.inner == 1 ? last - first : std::min(pass.inner - column, last - first);
      fold((first - column) * pass.length + column, first, count);
    }
  });
}

void run_pass(const Isa& isa, const Pass& pass, const Call& call, const float* from, float* to) {
  for_strips(pass, call, [&](int64_t start, int64_t first, int64_t count) {
    if (pass.inner > 1)
      isa.rows.fold_columns(pass.fold, from + start, pass.length, pass.inner, count, pass.scale, to + first);
    else if (pass.length <= kShortRow && pass.outer > kShortRow)
      fold_short_rows(isa, pass, from + start, count, to + first);
    else
      isa.rows.fold_rows(pass.fold, from + start, count, pass.length, pass.scale, to + first);
  });
}

void run_byte_pass(const Isa& isa, const Pass& pass, const Call& call, float* to) {
  const Type& type = call.in[0].type();
  const int32_t flip = type.dtype == DType::i8 ? 0x80 : 0;
  for_strips(pass, call, [&](int64_t start, int64_t first, int64_t count) {
    const ByteOperand from = {call.input<uint8_t>(0) + start, flip, type.zero() + flip, type.scale() * pass.scale};
    if (pass.inner > 1)
      isa.rows.fold_byte_columns(pass.fold, from, pass.length, pass.inner, count, to + first);
    else
      isa.rows.fold_byte_rows(pass.fold, from, count, pass.length, to + first);
  });
}

std::vector<Pass> passes_of(ops::ReduceFn fn, Fold fold, const Shape& shape, const Shape& is_reduced) {
  std::vector<Pass> passes;
  int64_t inner = 1;
  int64_t total = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (is_reduced[axis] == 0) {
      inner *= shape[axis];
      continue;
    }
    if (passes.empty() || passes.back().inner != inner)
      passes.push_back({0, 1, inner, fold == Fold::sum_square && !passes.empty() ? Fold::sum : fold});
    passes.back().outer = shape.count(0, axis);
    passes.back().length *= shape[axis];
    total *= shape[axis];
  }
  if (passes.empty()) passes.push_back({1, 1, inner, fold});
  if (fn == ops::ReduceFn::mean) passes.back().scale = 1 / static_cast<float>(total);
  return passes;
}

// Bytes are folded as they are stored, unless they would leave most of a vector empty.
bool folds_bytes(const Type& type, const Pass& first) {
  return size_of(type.dtype) == 1 && type.scale() > 0 && first.fold != Fold::sum_square && first.length <= 1 << 23 &&
         (first.inner == 1 ? first.length >= 32 : first.inner >= 16);
}

Launch prepare(const Isa& isa, ops::ReduceFn fn, std::vector<Pass> passes, int threads) {
  ScratchLayout scratch;
  for (Pass& pass : passes) {
    const int64_t results = pass.outer * pass.inner;
    pass.split =
        Split::by_cost(results, static_cast<double>(pass.length) / 6, threads, pass.inner == 1 ? 1 : kStripWidth);
    if (&pass != &passes.back()) pass.result_at = scratch.add(results * 4);
  }
  const ElementFn root = fn == ops::ReduceFn::l2 ? isa.elements.unary(ops::UnaryFn::sqrt) : nullptr;
  const auto run = [&isa, passes, root](const Call& call) {
    const auto* from = call.input<float>(0);
    for (const Pass& pass : passes) {
      float* to = &pass == &passes.back() ? call.output<float>() : at<float>(call.shared_scratch, pass.result_at);
      if (&pass == passes.data() && call.in[0].dtype() != DType::f32)
        run_byte_pass(isa, pass, call, to);
      else
        run_pass(isa, pass, call, from, to);
      from = to;
    }
    if (root) root({{from, -1}, {}, {}, call.output<float>(), call.out[0].count(), 0, 0});
  };
  return {run, scratch.size()};
}

// `axes_of` tells, for the inputs, whether each axis is reduced.
std::optional<Step> reduction(const Request& request, std::string name, ops::ReduceFn fn, Fold fold,
                              const std::function<Shape(Inputs)>& axes_of) {
  const auto passes = [=](Inputs in) { return passes_of(fn, fold, in[0].shape(), axes_of(in)); };
  return float_step(
      request, std::move(name),
      [=, &isa = request.isa](Inputs in, Outputs, int threads) { return prepare(isa, fn, passes(in), threads); },
      [=](Inputs in) { return folds_bytes(in[0].type(), passes(in)[0]); });
}

}  // namespace

std::optional<Step> reduce(const Request& request) {
  using ops::ReduceFn;
  constexpr std::pair<ReduceFn, Fold> kFolds[] = {
      {ReduceFn::sum, Fold::sum}, {ReduceFn::mean, Fold::sum},      {ReduceFn::max, Fold::max},
      {ReduceFn::min, Fold::min}, {ReduceFn::l2, Fold::sum_square}, {ReduceFn::sum_square, Fold::sum_square},
  };
  const ops::Reduce op = *request.node.op.as<ops::Reduce>();
  const auto* found = std::ranges::find(kFolds, op.fn, &std::pair<ReduceFn, Fold>::first);
  if (found == std::end(kFolds)) return std::nullopt;
  return reduction(request, "reduce", op.fn, found->second, [op](Inputs in) { return op.reduced_axes(in); });
}

// An average over one window that is the whole image is a mean.
std::optional<Step> whole_image_pool(const Request& request) {
  const ops::Pool& op = *request.node.op.as<ops::Pool>();
  const Shape& x = request.node.inputs[0]->shape();
  if (op.fn != ops::PoolFn::average || !x.is_ranked() || x.slice(1, x.rank() - 1) != op.kernel) return std::nullopt;
  for (const ops::WindowAxis& axis : op.window.resolve(x, op.kernel))
    if (axis.output != 1 || axis.pad_begin != 0 || axis.dilation != 1) return std::nullopt;
  return reduction(request, "pool average", ops::ReduceFn::mean, Fold::sum, [](Inputs in) {
    Shape is_reduced = Shape::filled(in[0].rank(), 1);
    is_reduced[0] = is_reduced[-1] = 0;
    return is_reduced;
  });
}

}  // namespace ulna::cpu
