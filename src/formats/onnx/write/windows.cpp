// Operators on images, whose channels come last in ulna and first in ONNX.
#include "formats/onnx/write/step.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/pool_indices.h"
#include "ulna/ops/products.h"
#include "ulna/ops/sample.h"

namespace ulna::onnx {
namespace {

// Stands for a size that the pads do not depend on.
constexpr int64_t kAnySize = int64_t{1} << 24;

Shape or_filled(const Shape& list, int axes, int64_t usual) {
  return list.rank() > 0 ? list : Shape::filled(axes, usual);
}

bool are_ones(const Shape& list) { return std::ranges::count(list, 1) == list.rank(); }

Shape spatial_sizes(Expr x, int axes) {
  return x.is_ranked() ? x.type().shape.slice(1, 1 + axes) : Shape::filled(axes, kUnknown);
}

// ONNX Runtime refuses a quantized AveragePool that has dilations, even of 1.
Settings steps_of(const ops::Window& window, int axes) {
  Settings steps = {{"strides", or_filled(window.strides, axes, 1)}};
  if (!are_ones(window.dilations)) steps["dilations"] = window.dilations;
  return steps;
}

// Pads are given as numbers wherever they can be known, since engines differ over auto_pad.
Standard sliding(const std::string& kind, const ops::Window& window, Expr x, const Shape& kernel) {
  const int axes = kernel.rank();
  Standard op{kind, steps_of(window, axes)};
  if (kernel.is_static()) op.attributes["kernel_shape"] = kernel;
  Shape sizes = spatial_sizes(x, axes);
  for (int axis = 0; axis < axes; ++axis)
    if (!is_known(sizes[axis]) && or_filled(window.strides, axes, 1)[axis] == 1) sizes[axis] = kAnySize;

  if (window.padding == ops::Padding::given) {
    op.attributes["pads"] = or_filled(window.pads_end, axes, 0).splice(0, 0, or_filled(window.pads_begin, axes, 0));
  } else if (sizes.is_static() && kernel.is_static()) {
    const ops::WindowAxes resolved = window.resolve(Shape{1, 1}.splice(1, 1, sizes), kernel);
    Shape pads;
    for (const auto side : {&ops::WindowAxis::pad_begin, &ops::WindowAxis::pad_end})
      for (const ops::WindowAxis& axis : std::span(resolved).last(axes)) pads.push_back(axis.*side);
    op.attributes["pads"] = pads;
  } else {
    op.attributes["auto_pad"] = window.padding == ops::Padding::same_upper ? "SAME_UPPER" : "SAME_LOWER";
  }
  return op;
}

// How many inputs a window spans along each axis.
Expr extents(const ops::Window& window, Expr kernel, int axes) {
  return (kernel - 1) * kernel.list_of(or_filled(window.dilations, axes, 1)) + 1;
}

Expr share_before(Expr total, ops::Padding padding) {
  return padding == ops::Padding::same_upper ? total / 2 : total - total / 2;
}

// For the windows that ONNX or its engines lack, the padding is made first, so that the window needs none.
struct Margins {
  Expr before, after;

  Expr around(Expr x, Expr value) const {
    return {x.graph(), moved(x.graph(), ops::Pad{}, values_of({x, x.list({0, before, 0, 0, after, 0}), value}))};
  }
};

// As far as the windows reach, by the rules of Window::resolve.
Margins margins_for(const ops::Window& window, Expr x, Expr kernel, int axes) {
  const Expr sizes = x.dims(1, -1), strides = x.list_of(or_filled(window.strides, axes, 1));
  const Expr extent = extents(window, kernel, axes);
  Expr before = x.list_of(or_filled(window.pads_begin, axes, 0)), last = (sizes - 1) / strides;
  if (window.padding == ops::Padding::given) {
    const Expr travel = sizes + before + x.list_of(or_filled(window.pads_end, axes, 0)) - extent;
    last = (window.ceil ? travel + strides - 1 : travel) / strides;
    if (window.ceil) last = last - (last * strides >= sizes + before).cast(DType::i64);
  } else {
    before = share_before(max(last * strides + extent - sizes, 0), window.padding);
  }
  return {before, max(last * strides + extent - sizes - before, 0)};
}

int convolution_rank(const Step& step) { return step[1].is_ranked() ? step[1].rank() : step[0].rank(); }

Expr bias_of(const Step& step) {
  return !step[2] || (step[2].is_ranked() && step[2].rank() == 1) ? step[2] : step[2].reshape({-1});
}

Exprs conv(const Step& step) {
  const auto& op = step.op<ops::Conv>();
  const int rank = convolution_rank(step), axes = rank - 2;
  const Expr x = step[0], weights = step[1], x_zero = step.scalar(3, x.dtype());
  const bool is_integral = is_integer(step.real_dtype());
  Standard node = sliding(is_integral ? "ConvInteger" : "Conv", op.window, x, spatial_sizes(weights, axes));
  const bool rounds_up = op.window.ceil && op.window.padding == ops::Padding::given;
  if (rounds_up || (node.attributes.contains("auto_pad") && !are_ones(op.window.dilations))) {
    const ops::Conv plain{{op.window.strides, op.window.dilations}, op.groups};
    const Expr padded = margins_for(op.window, x, weights.dims(1, -1), axes).around(x, x_zero);
    return {padded.apply(plain, {weights, step[2], x_zero, step[4]}, step.result())};
  }
  node.attributes["group"] = op.groups;
  if (!is_integral) return {step.channels_first(node, {x, weights.channels_first(rank), bias_of(step)}, rank)};

  require(size_of(x.dtype()) == 1, "it convolves no {}", x.dtype());
  const bool has_one_zero = !step[4] || (step[4].is_ranked() && step[4].type().shape.count() == 1);
  const Expr weight_zero = has_one_zero ? step.scalar(4, weights.dtype()) : step[4].cast(weights.dtype()).reshape({-1});
  return {sum_of_present(step.channels_first(node, {x, weights.channels_first(rank), x_zero, weight_zero}, rank),
                         bias_of(step))};
}

// From [outputs, kernel..., inputs / groups] to [inputs, outputs / groups, kernel...].
Expr transposed_weights(Expr weights, int rank, int64_t groups) {
  if (groups == 1) return weights.with_rank(rank).move_axis(-1, 0);
  const Expr outputs = weights.dim(0) / groups;
  const Expr grouped = weights.reshape({groups, outputs, weights.dims(1, kEnd)}).move_axis(-1, 1);
  return grouped.reshape({weights.dim(-1) * groups, outputs, weights.dims(1, -1)});
}

// ONNX has this only for floats, which hold sums of up to 24 bits exactly.
Expr conv_transpose_of_integers(const Step& step) {
  require(size_of(step[0].dtype()) == 1, "it convolves no {}", step[0].dtype());
  Expr x = step[0].cast(DType::f32), weights = step[1].cast(DType::f32);
  if (step[3]) x = x - step.scalar(3, DType::f32);
  Shape by_channel = Shape::filled(convolution_rank(step), 1);
  by_channel[0] = -1;
  if (step[4]) weights = weights - step[4].cast(DType::f32).reshape({x.list_of(by_channel)});
  const Expr sums = x.apply(step.node.op, {weights, {}, {}, {}, step[5]});
  return sum_of_present(sums.apply(UnaryFn::round).cast(DType::i32), bias_of(step));
}

Exprs conv_transpose(const Step& step) {
  if (is_integer(step.real_dtype())) return {conv_transpose_of_integers(step)};
  const auto& op = step.op<ops::ConvTranspose>();
  const ops::Window& window = op.window;
  const int rank = convolution_rank(step), axes = rank - 2;
  const Expr x = step[0];
  const auto each = [&](const Shape& list, int64_t usual) { return x.list_of(or_filled(list, axes, usual)); };

  // What is cut from each end of the full result. A negative cut lengthens it.
  const Expr sizes = step[5] ? x.dims(1, -1) : each({}, kAnySize), strides = each(window.strides, 1);
  const Expr full = (sizes - 1) * strides + extents(window, step[1].dims(1, -1), axes),
             extra = each(op.output_padding, 0);
  Expr before = each(window.pads_begin, 0), after = each(window.pads_end, 0) - extra;
  if (step[5] || window.padding != ops::Padding::given) {
    const Expr cut = full - (step[5] ? step.list(5) : sizes * strides);
    if (window.padding != ops::Padding::given) before = share_before(max(cut + extra, 0), window.padding);
    after = cut - before;
  }

  const Expr pads = x.list({before, max(after, 0)}), fits = (-after < strides).reduce(ReduceFn::min, {});
  if (!pads.is_known() || !fits.is_known() || fits.known().item<uint8_t>() == 0) {
    const Expr whole = x.apply(ops::ConvTranspose{{window.strides, window.dilations}, op.groups}, {step[1]});
    return {sum_of_present(whole.apply(ops::Pad{}, {x.list({0, -before, 0, 0, -after, 0})}), bias_of(step))};
  }
  Standard node{"ConvTranspose", steps_of(window, axes)};
  node.attributes["group"] = op.groups;
  node.attributes["pads"] = Shape(pads.known().integers());
  node.attributes["output_padding"] = Shape(max(-after, 0).known().integers());
  return {step.channels_first(node, {x, transposed_weights(step[1], rank, op.groups), bias_of(step)}, rank)};
}

Standard pooling(const std::string& kind, const ops::Window& window, Expr x, const Shape& kernel) {
  Standard op = sliding(kind, window, x, kernel);
  if (window.ceil && window.padding == ops::Padding::given) op.attributes["ceil_mode"] = 1;
  return op;
}

// A dtype that ONNX's MaxPool takes, and that holds x's numbers.
Expr poolable(Expr x) {
  const DType dtype = x.type().real_dtype();
  return is_float(dtype) || size_of(dtype) == 1 ? x : x.cast(size_of(dtype) == 2 ? DType::f32 : DType::f64);
}

// ONNX Runtime refuses pads as large as the kernel, and leaves dilations out of auto_pad. Its quantized average has no
// dilations, and counts the cells that `ceil` adds.
bool needs_margins(const ops::Pool& op, const Standard& node, bool is_quantized) {
  const bool is_dilated = !are_ones(op.window.dilations);
  if (op.fn == ops::PoolFn::average && is_quantized && (is_dilated || (op.window.ceil && op.counts_padding)))
    return true;
  if (!node.attributes.contains("pads")) return is_dilated;
  const Shape& pads = std::get<Shape>(node.attributes.at("pads"));
  for (int i = 0; i < pads.rank(); ++i)
    if (pads[i] >= op.kernel[i % op.kernel.rank()]) return true;
  return false;
}

Expr pool_with_margins(const ops::Pool& op, Expr stored) {
  const int axes = op.kernel.rank();
  const Expr x = dequantized(stored).widened();
  const Margins margins = margins_for(op.window, x, x.list_of(op.kernel), axes);
  const ops::Pool plain{op.fn, op.kernel, {op.window.strides, op.window.dilations}};
  if (op.fn == ops::PoolFn::max) return margins.around(x, x.number(lowest(x.dtype()), x.dtype())).apply(plain);

  // The padding that counts as cells.
  const Expr none = x.list_of(Shape::filled(axes, 0));
  Margins counted = op.counts_padding ? margins : Margins{none, none};
  if (op.window.padding == ops::Padding::given)
    counted.after = min(counted.after, x.list_of(or_filled(op.window.pads_end, axes, 0)));
  const Expr cells = x.number(1, x.dtype()).expand({1, x.dims(1, -1) + counted.before + counted.after, 1});
  const Margins rest = {margins.before - counted.before, margins.after - counted.after};
  // Scaling first also keeps an engine from folding the padding back into the window.
  const auto sums = [&](Expr padded) { return (padded * op.kernel.count()).apply(plain); };
  return sums(margins.around(x, {})) / max(sums(rest.around(cells.with_rank(axes + 2), {})), 1);
}

Exprs pool(const Step& step) {
  ops::Pool op = step.op<ops::Pool>();
  const Expr x = poolable(step[0]);
  if (op.fn == ops::PoolFn::l2) {
    op.fn = ops::PoolFn::average;
    return {x.apply(UnaryFn::square).apply(op).apply(UnaryFn::sqrt)};
  }
  if (x.value() != step[0].value()) return {x.apply(op)};
  Standard node = pooling(op.fn == ops::PoolFn::max ? "MaxPool" : "AveragePool", op.window, x, op.kernel);
  if (needs_margins(op, node, before_dequantizing(x).type().is_quantized())) return {pool_with_margins(op, x)};
  if (op.fn == ops::PoolFn::average && op.counts_padding) node.attributes["count_include_pad"] = 1;
  return {step.channels_first(node, {x}, op.kernel.rank() + 2)};
}

Exprs max_pool_indices(const Step& step) {
  const auto& op = step.op<ops::MaxPoolIndices>();
  const Expr x = poolable(step[0]);
  Standard node = pooling("MaxPool", op.window, x, op.kernel);
  node.attributes["storage_order"] = int64_t{op.is_column_major};
  node.results = {{x.type().real_dtype(), {}}};
  return {step.channels_first(node, {x}, op.kernel.rank() + 2)};
}

// Engines have these two only for real numbers.
Exprs depth_to_space(const Step& step) {
  const auto& op = step.op<ops::DepthToSpace>();
  if (!is_float(step.real_dtype())) {
    const Expr x = step[0].with_rank(4), channels = x.dim(3) / (op.block * op.block);
    const Expr y = op.channel_major
                       ? x.reshape({x.dims(0, 3), channels, op.block, op.block}).transpose({0, 1, 4, 2, 5, 3})
                       : x.reshape({x.dims(0, 3), op.block, op.block, channels}).move_axis(3, 2);
    return {y.reshape({x.dim(0), x.dims(1, 3) * op.block, channels})};
  }
  const Standard node{"DepthToSpace", {{"blocksize", op.block}, {"mode", op.channel_major ? "CRD" : "DCR"}}};
  return {step.channels_first(node, {step[0]}, 4)};
}

Exprs space_to_depth(const Step& step) {
  const int64_t block = step.op<ops::SpaceToDepth>().block;
  const Expr x = step[0];
  if (is_float(step.real_dtype())) return {step.channels_first({"SpaceToDepth", {{"blocksize", block}}}, {x}, 4)};
  const Expr rows = x.dim(1) / block, columns = x.dim(2) / block;
  const Expr y = x.reshape({x.dim(0), rows, block, columns, x.dim(3) * block}).move_axis(2, 3);
  return {y.reshape({x.dim(0), rows, columns, x.dim(3) * (block * block)})};
}

Exprs grid_sample(const Step& step) {
  using Units = ops::GridSample::Units;
  constexpr const char* kOutsides[] = {"zeros", "border", "reflection"};
  ops::GridSample op = step.op<ops::GridSample>();
  const Expr x = step[0], grid = step[1];
  const int rank = x.is_ranked() ? x.rank() : grid.rank();
  if (op.units == Units::pixels) {
    op.units = Units::edges;
    return {x.apply(op, {(grid * 2 + 1) / x.dims(1, -1).flip(0).cast(step.real_dtype(1)) - 1})};
  }
  if (grid.is_ranked() && grid.rank() != rank) {
    const Expr places = grid.reshape({grid.dim(0), -1, x.list_of(Shape::filled(rank - 3, 1)), rank - 2});
    return {x.apply(op, {places}).reshape({grid.dims(0, -1), x.dim(-1)})};
  }
  const Settings attributes = {{"mode", ops::Resize{op.interpolation}.describe()},
                               {"padding_mode", kOutsides[static_cast<size_t>(op.outside)]},
                               {"align_corners", int64_t{op.units == Units::corners}}};
  return {step.channels_first({"GridSample", attributes}, {x, grid}, rank)};
}

Exprs roi_align(const Step& step) {
  const auto& op = step.op<ops::RoiAlign>();
  const Settings attributes = {{"output_height", op.rows},
                               {"output_width", op.columns},
                               {"sampling_ratio", op.samples},
                               {"spatial_scale", op.scale},
                               {"mode", op.takes_max ? "max" : "avg"},
                               {"coordinate_transformation_mode", op.half_pixel ? "half_pixel" : "output_half_pixel"}};
  return {step.channels_first({"RoiAlign", attributes}, {step[0], step[1], step.indices(2)}, 4)};
}

Expr neighbourhood_sums(const ops::LocalNormalize& op, Expr x) {
  for (const int64_t along : op.axes) {
    const int axis = static_cast<int>(along);
    const int64_t size = x.type().shape[axis], reach = is_known(size) ? size : INT64_MAX;
    const int64_t before = std::min(op.before, reach), after = std::min(op.after, reach);
    const Expr padded = x.apply(ops::Pad{}, {x.list({before, after}), {}, x.list({axis})});
    for (int64_t shift = 0; shift <= before + after; ++shift)
      if (shift != before) x = x + padded.slice(axis, shift, shift == before + after ? kEnd : shift - before - after);
  }
  return x;
}

Exprs local_normalize(const Step& step) {
  const auto& op = step.op<ops::LocalNormalize>();
  Expr x = step[0];
  if (x.rank() == 4 && op.axes.rank() == 1 && op.before == op.after && !op.centre && op.alpha > 0 && op.beta > 0) {
    const int axis = static_cast<int>(op.axes[0]);
    const int64_t size = 2 * op.before + 1;
    const Settings attributes = {
        {"size", size}, {"alpha", op.alpha * static_cast<float>(size)}, {"beta", op.beta}, {"bias", op.bias}};
    return {emit_alike("LRN", {x.move_axis(axis, 1)}, attributes).move_axis(1, axis)};
  }
  Expr squares = neighbourhood_sums(op, x * x);
  if (op.centre) {
    const Expr sums = neighbourhood_sums(op, x);
    const Expr means = sums / neighbourhood_sums(op, x.number(1, step.real_dtype()).expand({x.dims()}));
    squares = max(squares - sums * means, 0);
    x = x - means;
  }
  return {x / (squares * op.alpha + op.bias).apply(BinaryFn::pow, op.beta)};
}

constexpr Translator kRows[] = {
    {"Conv", conv},
    {"ConvTranspose", conv_transpose},
    {"DepthToSpace", depth_to_space},
    {"GridSample", grid_sample},
    {"LocalNormalize", local_normalize},
    {"MaxPoolIndices", max_pool_indices},
    {"Pool", pool},
    {"RoiAlign", roi_align},
    {"SpaceToDepth", space_to_depth},
};

}  // namespace

Translators window_translators() { return kRows; }

}  // namespace ulna::onnx
