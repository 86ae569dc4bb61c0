// Operators that resample images, and the boxes that go with them.
#include <cmath>

#include "formats/onnx/lower/shared.h"
#include "ulna/ops/bits.h"
#include "ulna/ops/detection.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/products.h"
#include "ulna/ops/sample.h"

namespace ulna::onnx {
namespace {

// Each list of choices in this file is in the order of its enum.

Expr upsampling_scales(const Call& call) {
  if (call.has("height_scale"))
    return call.constant(
        Tensor::list(std::vector{1.0F, 1.0F, call.number("height_scale"), call.number("width_scale")}));
  return call.has("scales") ? call.constant(Tensor::list(call.numbers("scales"))) : call[1];
}

Results upsample(const Call& call) {
  const Expr scales = upsampling_scales(call);
  const bool is_nearest = call.choice("mode", {"nearest", "linear", "bilinear"}) == 0;
  ops::Resize op{is_nearest ? ops::Interpolation::nearest : ops::Interpolation::linear, ops::Coordinates::asymmetric,
                 ops::Rounding::floor};
  const auto enlarges = [](float scale) { return scale >= 1; };
  if (!is_nearest || (scales.is_known() && std::ranges::all_of(scales.known().read<float>(), enlarges)))
    return call[0].apply(op, {scales});
  // Opset 10 rounds down along the axes that grow, and up along those that shrink.
  const Expr enlarged = call[0].apply(op, {max(scales, 1)});
  op.rounding = ops::Rounding::ceil;
  return enlarged.apply(op, {min(scales, 1)});
}

// With the sizes that the scales lead to, rounded down.
Expr resize_to_whole_sizes(Expr x, ops::Resize op, Expr scales, Expr region) {
  const Expr axes = op.axes.rank() > 0 ? x.list_of(op.axes) : x.axes_from(0);
  Expr dims = x.dims().gather(0, axes);
  if (scales.is_known() && axes.is_known() && !region) {
    const std::vector<float> factors = scales.known().read<float>();
    const Shape all(axes.known().integers());
    require(std::ssize(factors) == all.rank(), "{} scales do not fit {} axes", factors.size(), all.rank());
    if (std::ranges::all_of(factors, [](float factor) { return factor == std::floor(factor); }))
      return x.apply(op, {scales});
    // The other axes keep what is known of them.
    Shape changed;
    op.axes = {};
    for (int i = 0; i < all.rank(); ++i) {
      if (factors[i] == 1) continue;
      changed.push_back(i);
      op.axes.push_back(all[i]);
    }
    dims = dims.gather(0, x.list_of(changed));
    scales = scales.gather(0, x.list_of(changed));
  }
  op.aspect_ratio = ops::AspectRatio::stretch;
  return x.apply(op, {{}, (dims.cast(DType::f32) * scales).cast(DType::i64), region});
}

Results resize(const Call& call) {
  if (call.opset() < 11) return upsample(call);
  const ops::Resize op{
      .interpolation = static_cast<ops::Interpolation>(call.choice("mode", {"nearest", "linear", "cubic"})),
      .coordinates = static_cast<ops::Coordinates>(
          call.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
                       "align_corners", "asymmetric", "tf_crop_and_resize"})),
      .rounding = static_cast<ops::Rounding>(
          call.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
      .axes = call.shape("axes"),
      .aspect_ratio = static_cast<ops::AspectRatio>(
          call.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
      .antialias = call.flag("antialias"),
      .exclude_outside = call.flag("exclude_outside"),
      .cubic_coefficient = call.number("cubic_coeff_a", -0.75F),
      .extrapolation = call.number("extrapolation_value", 0),
  };
  const bool crops = op.coordinates == ops::Coordinates::crop;
  const Expr given_region = call.optional(1), region = crops ? given_region : Expr();
  const Expr scales = call.optional(2), sizes = call.optional(3);
  // Only from opset 19 on are the corners aligned to a length that may be a fraction.
  const bool has_sizes = sizes && sizes.type().shape != Shape{0};
  if (call.opset() < 19 && scales && !has_sizes && (crops || op.coordinates == ops::Coordinates::align_corners))
    return resize_to_whole_sizes(call[0], op, scales, region);
  return call[0].apply(op, {scales, sizes, region});
}

Results grid_sample(const Call& call) {
  using enum ops::Interpolation;
  constexpr ops::Interpolation kModes[] = {linear, linear, nearest, cubic, cubic};
  const ops::GridSample op{
      kModes[call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
      static_cast<ops::GridSample::Outside>(call.choice("padding_mode", {"zeros", "border", "reflection"})),
      call.flag("align_corners") ? ops::GridSample::Units::corners : ops::GridSample::Units::edges};
  const int rank = call.opset() < 20 ? 4 : call[call[0].is_ranked() ? 0 : 1].rank();
  return call[0].channels_last(rank).apply(op, {call[1]}).channels_first(rank);
}

Results affine_grid(const Call& call) {
  const Expr theta = call[0].widened(), size = call[1], spatial = size.slice(0, 2, kEnd);
  const int64_t axes = size.size(0) - 2;
  require(axes == 2 || axes == 3, "the size has {} entries", size.size(0));
  Exprs coordinates;
  for (int64_t axis = axes - 1; axis >= 0; --axis) {
    const Expr count = spatial.gather(0, axis), length = count.cast(theta.dtype());
    const Expr twice = count.iota().cast(theta.dtype()) * 2;
    const Expr places = call.flag("align_corners") ? twice / max(length - 1, 1) - 1 : (twice + 1) / length - 1;
    coordinates.push_back(places.reshape({count.reshape({1}), size.list_of(Shape::filled(axes - 1 - axis, 1))}));
  }
  coordinates.push_back(theta.number(1, theta.dtype()));
  for (Expr& coordinate : coordinates) coordinate = coordinate.expand({spatial});
  const Expr points = stack(coordinates, -1).reshape({spatial.product(), axes + 1});
  const Expr grid = points.apply(ops::MatMul{.transpose_b = true}, {theta});
  return grid.reshape({theta.dim(0), spatial, axes}).cast(call[0].dtype());
}

// Samples the image at every tap of every window, and multiplies those patches by the weights.
Results deform_conv(const Call& call) {
  const Expr x = call[0], weights = call[1], offsets = call[2];
  const int rank = convolution_rank(call, x, weights), axes = rank - 2;
  const ops::Window it = window(call, axes);
  const int64_t groups = call.positive("group", 1), offset_groups = call.positive("offset_group", 1);
  const Expr kernel = weights.dims(2, kEnd), spatial = offsets.dims(2, kEnd);
  const Expr images = x.dim(0) * offset_groups, taps = kernel.product(), positions = spatial.product();

  const Expr shifts = offsets.reshape({images, taps, axes, positions}).widened();
  Exprs coordinates;
  for (int axis = axes - 1; axis >= 0; --axis) {
    const Expr places = window_reach(it, kernel, spatial, axis).expand({kernel, spatial}).reshape({taps, positions});
    coordinates.push_back(shifts.gather(2, axis) + (places - it.pads_begin[axis]).cast(shifts.dtype()));
  }
  const Expr pictures = x.reshape({images, x.dim(1) / offset_groups, x.dims(2, kEnd)}).channels_last(rank);
  Expr patches = pictures.apply(ops::GridSample{.units = ops::GridSample::Units::pixels}, {stack(coordinates, 3)});
  if (call.optional(4)) patches = patches * call[4].reshape({images, taps, positions, 1});

  const Expr depth = weights.dim(1) * taps;
  const Expr product =
      weights.reshape({groups, weights.dim(0) / groups, depth})
          .apply(ops::MatMul{}, {patches.channels_first(4).reshape({x.dim(0), groups, depth, positions})});
  const Expr y = product.reshape({x.dim(0), weights.dim(0), spatial});
  return call.optional(3) ? y + along_channels(call[3], x) : y;
}

Results roi_align(const Call& call) {
  const ops::RoiAlign op{
      call.positive("output_height", 1),
      call.positive("output_width", 1),
      call.integer("sampling_ratio", 0),
      call.number("spatial_scale", 1),
      call.opset() >= 16 && call.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == 0,
      call.choice("mode", {"avg", "max"}) == 1};
  return call[0].channels_last(4).apply(op, {call[1], call[2]}).channels_first(4);
}

// A loop over the pairs of image and class.
Results non_max_suppression(const Call& call) {
  const Expr scores = call[1], classes = scores.dim(1), count = scores.dim(2);
  const Exprs halves = call.flag("center_point_box") ? call[0].split(2, 2) : Exprs();
  const Expr boxes = halves.empty() ? call[0] : concat({halves[0] - halves[1] / 2, halves[0] + halves[1] / 2}, 2);
  const auto setting = [&](size_t slot, double absent, DType dtype) {
    return call.optional(slot) ? call[slot].reshape({}) : scores.number(absent, dtype);
  };
  const Expr most = min(max(setting(2, 0, DType::i64), 0), count.reshape({}));
  // ONNX keeps a box whose overlap equals the threshold, so SuppressBoxes gets the next float.
  const Expr next = (setting(3, 0, DType::f32).apply(ops::BitCast{DType::i32}) + 1).apply(ops::BitCast{DType::f32});
  const Expr overlap = max(next, std::numeric_limits<float>::min());

  const Expr pairs = scores.dim(0) * classes;
  // Picking an image would copy its boxes for each class.
  const Shape& shape = scores.type().shape;
  const bool is_one_image = shape.is_ranked() && shape[0] == 1;
  const Exprs captured = {is_one_image ? boxes.gather(0, 0) : boxes,
                          scores.reshape({pairs, count}),
                          most,
                          overlap,
                          setting(4, -kInfinity, DType::f32),
                          classes.reshape({})};
  const Expr kept =
      loop(call, {pairs, {}, {}, captured},
           [is_one_image](const LoopInputs& in) -> Exprs {
             const Exprs& it = in.captured;
             const Expr image = is_one_image ? it[0] : it[0].gather(0, in.iteration / it[5]);
             const Exprs found =
                 image.apply_for(3, ops::SuppressBoxes{}, {it[1].gather(0, in.iteration), it[2], it[3], it[4]});
             return {in.condition, (it[2].iota() < found[2].cast(DType::i64)).select(found[0].cast(DType::i64), -1)};
           })[0]
          .reshape({scores.dim(0), classes, most.reshape({1})});
  const Expr places = (kept >= 0).apply(ops::NonZero{});
  return concat({places.slice(1, 0, 2), kept.apply(ops::GatherNd{}, {places}).unsqueeze({1})}, 1);
}

constexpr Lowering kRows[] = {
    {"AffineGrid", affine_grid}, {"DeformConv", deform_conv, "One to three spatial axes."},
    {"GridSample", grid_sample}, {"NonMaxSuppression", non_max_suppression},
    {"Resize", resize},          {"RoiAlign", roi_align},
    {"Upsample", upsample},      {"com.microsoft.GridSample", grid_sample},
};

}  // namespace

Lowerings sampling_lowerings() { return kRows; }

}  // namespace ulna::onnx
