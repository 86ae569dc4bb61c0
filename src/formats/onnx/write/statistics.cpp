// Operators that combine the elements along axes: reductions, normalizations, resizing and transforms.
#include "formats/onnx/write/step.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/resize.h"
#include "ulna/ops/spectral.h"
#include "ulna/ops/unique.h"

namespace ulna::onnx {
namespace {

Exprs reduce(const Step& step) {
  constexpr const char* kKinds[] = {"ReduceSum", "ReduceMean", "ReduceProd",      "ReduceMax",      "ReduceMin",
                                    "ReduceL1",  "ReduceL2",   "ReduceSumSquare", "ReduceLogSumExp"};
  const auto& op = step.op<ops::Reduce>();
  Settings attributes = {{"keepdims", int64_t{op.keep_dims}}};
  const bool has_axes = step[1] && step[1].type().shape.is_static() && step[1].type().shape.count() > 0;
  if (step[1] && !has_axes && !op.empty_means_all) attributes["noop_with_empty_axes"] = 1;
  return step.as(kKinds[static_cast<size_t>(op.fn)], {step[0], step.list(1)}, attributes);
}

Exprs arg_reduce(const Step& step) {
  const auto& op = step.op<ops::ArgReduce>();
  return step.as(
      op.largest ? "ArgMax" : "ArgMin", {step[0]},
      {{"axis", op.axis}, {"keepdims", int64_t{op.keep_dims}}, {"select_last_index", int64_t{op.last_of_equals}}});
}

Exprs accumulate(const Step& step) {
  const auto& op = step.op<ops::Accumulate>();
  return step.as(op.multiply ? "CumProd" : "CumSum", {step[0], step.scalar(1, DType::i64)},
                 {{"exclusive", int64_t{op.exclusive}}, {"reverse", int64_t{op.reverse}}});
}

Exprs top_k(const Step& step) {
  const auto& op = step.op<ops::TopK>();
  return step.as("TopK", {step[0], step.list(1)}, {{"axis", op.axis}, {"largest", int64_t{op.largest}}});
}

Exprs softmax(const Step& step) {
  const auto& op = step.op<ops::Softmax>();
  return step.as(op.log ? "LogSoftmax" : "Softmax", {op.beta == 1 ? step[0] : step[0] * op.beta}, {{"axis", op.axis}});
}

// Whether it has one number for each place along the last axes of x, and those are the normalized ones.
bool is_layer_parameter(Expr parameter, const Shape& x, const Shape& axes) {
  if (!x.is_ranked() || axes.rank() == 0) return false;
  const int first = x.rank() - axes.rank();
  for (int i = 0; i < axes.rank(); ++i)
    if (x.axis(axes[i]) != first + i) return false;
  return surely_equal(parameter.type().shape, x.slice(first, x.rank()));
}

Exprs normalize(const Step& step) {
  const auto& op = step.op<ops::Normalize>();
  const auto fits = [&](size_t slot) { return is_layer_parameter(step[slot], step[0].type().shape, op.axes); };
  if (op.centre && step.real_dtype() != DType::f64 && step[1] && fits(1) && (!step[2] || fits(2)))
    return step.as("LayerNormalization", step.inputs(), {{"axis", -op.axes.rank()}, {"epsilon", op.epsilon}});

  const Expr axes = step[0].list_of(op.axes);
  Expr x = step[0].widened();
  if (op.centre) x = x - x.reduce(ReduceFn::mean, axes, true);
  x = x / ((x * x).reduce(ReduceFn::mean, axes, true) + op.epsilon).apply(UnaryFn::sqrt);
  if (step[1]) x = x * step[1].cast(x.dtype());
  return {step[2] ? x + step[2].cast(x.dtype()) : x};
}

// An empty list counts as absent.
Expr given(Expr list) { return list && list.is_ranked() && list.type().shape.count() == 0 ? Expr() : list; }

// For what ONNX Runtime resizes only with the channels first. Without the reshapes, it would cancel the transposes.
Expr resize_planes(const Step& step) {
  ops::Resize op = step.op<ops::Resize>();
  for (int64_t& axis : op.axes) ++axis;
  const Expr x = step[0];
  const Expr planes = x.channels_first(x.rank()).reshape({x.dim(0) * x.dim(-1), 1, x.dims(1, -1)});
  const Encoding encoding = step.result().is_quantized_per_tensor() ? step.result().encoding() : Encoding{};
  const Expr y = planes.apply(op, {step[1], step[2], step[3]}, encoding);
  return y.reshape({x.dim(0), x.dim(-1), y.dims(2, kEnd)}).channels_last(x.rank());
}

Exprs resize(const Step& step) {
  constexpr const char* kCoordinates[] = {"half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel", "half_pixel",
                                          "align_corners", "asymmetric",           "tf_crop_and_resize"};
  constexpr const char* kRoundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"};
  constexpr const char* kPolicies[] = {"stretch", "not_larger", "not_smaller"};
  ops::Resize op = step.op<ops::Resize>();
  const Expr x = step[0];
  const DType dtype = step.real_dtype();
  if (op.interpolation != ops::Interpolation::nearest && !is_float(dtype)) {
    const Expr y = x.cast(size_of(dtype) < 4 ? DType::f32 : DType::f64).apply(op, {step[1], step[2], step[3]});
    return {y.apply(UnaryFn::round).apply(ops::Unary::clamp(lowest(dtype), highest(dtype)))};
  }
  if (size_of(dtype) > 1 || dtype == DType::boolean)
    if (Exprs wide = on_wider_dtype(step, Takes::wide_integers); !wide.empty()) return wide;
  const bool is_bicubic = op.interpolation == ops::Interpolation::cubic && op.axes == Shape{1, 2};
  const bool is_trilinear = op.interpolation == ops::Interpolation::linear && op.axes == Shape{1, 2, 3};
  if ((is_bicubic || is_trilinear) && x.is_ranked() && x.rank() == op.axes.rank() + 2) return {resize_planes(step)};
  if (op.coordinates == ops::Coordinates::half_pixel_unshifted) {
    // ONNX has dropped these coordinates. Rounding them down is rounding half_pixel's to the nearest.
    require(op.interpolation == ops::Interpolation::nearest && op.rounding == ops::Rounding::floor,
            "it has unshifted half-pixel coordinates only for the nearest neighbour below");
    op.rounding = ops::Rounding::half_up;
  }

  Settings attributes = {{"mode", op.describe()},
                         {"coordinate_transformation_mode", kCoordinates[static_cast<size_t>(op.coordinates)]},
                         {"nearest_mode", kRoundings[static_cast<size_t>(op.rounding)]},
                         {"keep_aspect_ratio_policy", kPolicies[static_cast<size_t>(op.aspect_ratio)]},
                         {"antialias", int64_t{op.antialias}},
                         {"exclude_outside", int64_t{op.exclude_outside}},
                         {"cubic_coeff_a", op.cubic_coefficient},
                         {"extrapolation_value", op.extrapolation}};
  const Expr region = op.coordinates == ops::Coordinates::crop ? given(step[3]) : Expr();
  Expr scales = given(step[1]) ? step[1].cast(DType::f32) : Expr(), sizes = given(step[2]) ? step.list(2) : Expr();
  if (op.axes.rank() > 0 && (region || op.aspect_ratio != ops::AspectRatio::stretch)) {
    attributes["axes"] = op.axes;
  } else if (op.axes.rank() > 0) {  // More engines take lists of all axes.
    const Expr axes = x.list_of(op.axes);
    if (scales)
      scales = x.number(1, DType::f32).expand({x.dims().dims()}).apply(ops::ScatterElements{}, {axes, scales});
    if (sizes) sizes = x.dims().apply(ops::ScatterElements{}, {axes, sizes});
  }
  return step.as("Resize", {x, region, scales, sizes}, attributes);
}

Exprs dft(const Step& step) {
  const auto& op = step.op<ops::Dft>();
  return step.as("DFT", {step[0], step.scalar(1, DType::i64), step[0].number(op.axis, DType::i64)},
                 {{"inverse", int64_t{op.inverse}}, {"onesided", int64_t{op.one_sided}}});
}

Exprs unique(const Step& step) {
  const Expr x = is_float(step.real_dtype()) ? step[0].widened() : step[0].cast(DType::i64);
  const Type list(DType::i64, {kUnknown});
  const Standard op{"Unique",
                    {{"axis", 0}, {"sorted", int64_t{step.op<ops::Unique>().sorted}}},
                    {{x.type().real_dtype(), {kUnknown, kUnknown}}, list, list, list}};
  const Exprs found = emit(op, {x});
  const Expr groups = found[1].dim(0), pads = x.list({0, x.dim(0) - groups});
  return {found[1].apply(ops::Pad{}, {pads}), found[2], found[3].apply(ops::Pad{}, {pads}), groups};
}

constexpr Translator kRows[] = {
    {"Accumulate", accumulate, Takes::wide_integers},
    {"ArgReduce", arg_reduce, Takes::wide_integers},
    {"Dft", dft},
    {"Normalize", normalize},
    {"Reduce", reduce, Takes::wide_integers},
    {"Resize", resize},
    {"Softmax", softmax},
    {"TopK", top_k, Takes::wide_integers},
    {"Unique", unique},
};

}  // namespace

Translators statistics_translators() { return kRows; }

}  // namespace ulna::onnx
