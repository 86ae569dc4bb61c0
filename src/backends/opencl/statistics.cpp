// Pooling, reductions, and the softmax and normalization that are made of reductions.
#include <bit>
#include <cmath>

#include "backends/opencl/layers.h"
#include "ops/rules.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/reduce.h"

namespace ulna::opencl {
namespace {

constexpr Operand kAbsent = {{}, -1};
// One work-item folds at most so many terms into a lane. That spreads the work, and keeps long sums accurate.
constexpr int64_t kChunk = 128;

struct Reduction {
  int map = kPlain, fold = kSum;
  bool averages = false, takes_root = false;
  const Array* shift = nullptr;
  float beta = 1, epsilon = 0;
};

// In ReduceFn's order.
constexpr Reduction kReductions[] = {{},
                                     {.averages = true},
                                     {.fold = kProduct},
                                     {.fold = kLargest},
                                     {.fold = kSmallest},
                                     {.map = kMagnitude},
                                     {.map = kSquare, .takes_root = true},
                                     {.map = kSquare}};

// Each pass shortens the innermost run of the axes in `mask`. It takes its own share of the divisor, and its own
// root, so that what it stores overflows only if the result does.
void plan_reduction(Planner& planner, const Routine& routine, Reduction how, Array x, const Shape& mask,
                    const Array& result) {
  const int64_t terms = x.shape().count() / result.shape().count();
  auto undivided = static_cast<float>(terms);
  for (bool is_last = false; !is_last;) {
    Shape shape = x.shape();
    int end = shape.rank();
    while (end > 0 && (mask[end - 1] == 0 || shape[end - 1] == 1)) --end;
    int first = end;
    while (first > 0 && (mask[first - 1] != 0 || shape[first - 1] == 1)) --first;
    const int64_t length = shape.count(first, end);
    const int64_t columns = shape.count(end, shape.rank());
    const int64_t chunk = columns == 1 ? 4 * kChunk : kChunk;
    const Extent extent = {std::max<int64_t>(ceil_div(length, chunk), 1), columns, shape.count(0, first)};
    for (int axis = first; axis < end; ++axis) shape[axis] = axis + 1 == end ? extent.rows : 1;
    is_last = shape.count() == result.shape().count();

    // Dividing by a power of two is exact.
    const float divisor = is_last ? undivided : static_cast<float>(std::bit_ceil<uint64_t>(std::min(length, chunk)));
    undivided /= divisor;
    int64_t run = columns;
    const ReduceArguments arguments = {x.format(),
                                       how.shift ? planner.operand(*how.shift, x.shape(), run) : kAbsent,
                                       narrow(length),
                                       narrow(chunk),
                                       how.map,
                                       how.fold,
                                       how.beta,
                                       how.averages ? divisor : 1,
                                       is_last ? how.epsilon : 0,
                                       how.takes_root};
    const Array to = is_last ? result : planner.scratch(shape);
    planner.dispatch(routine, extent, planner.add(arguments), {x.memory, how.shift ? how.shift->memory : x.memory},
                     planner.plain_ending(to));
    x = to;
    how = {how.takes_root ? kSquare : kPlain, how.fold, how.averages, how.takes_root, nullptr, 1, how.epsilon};
  }
}

// The two kernels of a softmax or a normalization.
struct Normalizer {
  explicit Normalizer(Loader& loader) : reducing(loader.routine("reduce")), finishing(loader.routine("normalize")) {}

  Array statistic(Planner& planner, const Reduction& how, const Array& x, const Shape& axes) const {
    const Shape mask = ops::axis_mask(x.shape(), axes);
    Array result = planner.scratch(ops::with_masked(x.shape(), mask, 1));
    plan_reduction(planner, reducing, how, x, mask, result);
    return result;
  }

  // `operands` are the shift, the total, the scale and the bias.
  void finish(Planner& planner, NormalizeArguments arguments, const Array& x,
              const std::array<const Array*, 4>& operands, const Array& result) const {
    Ending ending = planner.plain_ending(result);
    std::vector<Memory> inputs = {x.memory};
    const std::array described = {&arguments.shift, &arguments.total, &arguments.scale, &arguments.bias};
    for (size_t i = 0; i < operands.size(); ++i) {
      *described[i] = operands[i] ? planner.operand(*operands[i], x.shape(), ending.run) : kAbsent;
      inputs.push_back(operands[i] ? operands[i]->memory : x.memory);
    }
    arguments.x = x.format();
    planner.dispatch(finishing, {x.shape().count() / ending.run, ending.run}, planner.add(arguments), inputs, ending);
  }

  const Routine& reducing;
  const Routine& finishing;
};

}  // namespace

Reason why_not_pool(const Node& node) {
  const ops::Pool& op = *node.op.as<ops::Pool>();
  return is_modest(op.window) && is_modest({op.kernel}) ? std::nullopt : Reason("its window is too large");
}

Reason why_not_reduce(const Node& node) {
  const ops::ReduceFn fn = node.op.as<ops::Reduce>()->fn;
  if (static_cast<size_t>(fn) >= std::size(kReductions)) return format("it has no kernel for {}", node.op.describe());
  const bool picks = fn == ops::ReduceFn::max || fn == ops::ReduceFn::min;
  return picks || is_real(node.input(0)) ? std::nullopt : Reason("it does not sum plain integers");
}

Reason why_not_local_normalize(const Node& node) {
  const ops::LocalNormalize& op = *node.op.as<ops::LocalNormalize>();
  if (op.centre) return "it does not subtract local means";
  return op.alpha >= 0 && op.bias >= 0 ? std::nullopt : Reason("its alpha or its bias is negative");
}

Layer pool(const Request& request) {
  request.loader.need(request.node.input(0));
  return [&node = request.node, &routine = request.loader.routine("pool")](Planner& planner) {
    const ops::Pool& op = *node.op.as<ops::Pool>();
    const Array& x = planner.arrays.at(node.input(0));
    const Array& result = planner.arrays.at(node.output());
    const ops::WindowAxes axes = op.window.resolve(x.shape(), op.kernel);
    const PoolArguments arguments = {x.format(),
                                     {narrow(axes[0]), narrow(axes[1]), narrow(axes[2])},
                                     op.fn == ops::PoolFn::l2 ? kSquare : kPlain,
                                     op.fn == ops::PoolFn::max ? kLargest : kSum,
                                     op.counts_padding};
    const int64_t channels = x.shape()[-1];
    planner.dispatch(routine, {result.shape().count() / channels, channels}, planner.add(arguments), {x.memory},
                     planner.plain_ending(result));
  };
}

Layer reduce(const Request& request) {
  request.loader.need(request.node.input(0));
  return [&node = request.node, &routine = request.loader.routine("reduce")](Planner& planner) {
    const ops::Reduce& op = *node.op.as<ops::Reduce>();
    plan_reduction(planner, routine, kReductions[static_cast<size_t>(op.fn)], planner.arrays.at(node.input(0)),
                   op.reduced_axes(planner.inputs_of(node)), planner.arrays.at(node.output()));
  };
}

std::function<void(Planner&, const Array&, const Array&)> softmax_along(Loader& loader, int axis, float beta,
                                                                        bool log) {
  return [=, normalizer = Normalizer(loader)](Planner& planner, const Array& x, const Array& result) {
    const Array shift = normalizer.statistic(planner, {.fold = beta < 0 ? kSmallest : kLargest}, x, {axis});
    const Array total = normalizer.statistic(planner, {.map = kPower, .shift = &shift, .beta = beta}, x, {axis});
    NormalizeArguments arguments = {};
    arguments.function = log ? kLogSoftmax : kSoftmax;
    arguments.beta = beta;
    normalizer.finish(planner, arguments, x, {&shift, &total}, result);
  };
}

Layer softmax(const Request& request) {
  const ops::Softmax& op = *request.node.op.as<ops::Softmax>();
  request.loader.need(request.node.input(0));
  return [&node = request.node, plan = softmax_along(request.loader, op.axis, op.beta, op.log)](Planner& planner) {
    plan(planner, planner.arrays.at(node.input(0)), planner.arrays.at(node.output()));
  };
}

Layer normalize(const Request& request) {
  for (const Value* input : request.node.inputs) request.loader.need(input);
  return [&node = request.node, normalizer = Normalizer(request.loader)](Planner& planner) {
    const ops::Normalize& op = *node.op.as<ops::Normalize>();
    const auto array = [&](int slot) { return node.input(slot) ? &planner.arrays.at(node.input(slot)) : nullptr; };
    const Array mean = op.centre ? normalizer.statistic(planner, {.averages = true}, *array(0), op.axes) : Array();
    const Array* shift = op.centre ? &mean : nullptr;
    const Array deviation = normalizer.statistic(
        planner, {.map = kSquare, .averages = true, .takes_root = true, .shift = shift, .epsilon = op.epsilon},
        *array(0), op.axes);
    NormalizeArguments arguments = {};
    arguments.function = kStandardize;
    normalizer.finish(planner, arguments, *array(0), {shift, &deviation, array(1), array(2)},
                      planner.arrays.at(node.output()));
  };
}

// L2 pooling along each axis gives the root of the neighbours' mean square.
Layer local_normalize(const Request& request) {
  request.loader.need(request.node.input(0));
  return [&node = request.node, &pooling = request.loader.routine("pool"),
          normalizer = Normalizer(request.loader)](Planner& planner) {
    const ops::LocalNormalize& op = *node.op.as<ops::LocalNormalize>();
    const Array& x = planner.arrays.at(node.input(0));
    const Shape& shape = x.shape();
    constexpr Axis kUnit = {1, 1, 1, 1, 0, 0, 1};
    Array roots = x;
    double neighbours = 1;
    for (const int64_t axis : ops::distinct_axes(shape, op.axes)) {
      const int length = narrow(shape[axis]);
      const int before = narrow(std::min<int64_t>(op.before, length));
      const int after = narrow(std::min<int64_t>(op.after, length));
      const Axis along = {length, narrow(before + 1 + after), 1, 1, before, after, length};
      const PoolArguments arguments = {roots.format(), {kUnit, kUnit, along}, kSquare, kSum, true};
      const int64_t columns = shape.count(static_cast<int>(axis) + 1, shape.rank());
      const Memory from = std::exchange(roots, planner.scratch(shape)).memory;
      planner.dispatch(pooling, {shape.count() / columns, columns}, planner.add(arguments), {from},
                       planner.plain_ending(roots));
      neighbours *= along.taps;
    }
    NormalizeArguments arguments = {};
    arguments.function = kLocal;
    arguments.beta = op.beta;
    arguments.root_of_bias = std::sqrt(op.bias);
    arguments.root_of_alpha = static_cast<float>(std::sqrt(op.alpha * neighbours));
    normalizer.finish(planner, arguments, x, {nullptr, &roots}, planner.arrays.at(node.output()));
  };
}

}  // namespace ulna::opencl
