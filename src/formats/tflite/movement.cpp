// Operators that read shapes, or move elements by strides.
#include "ulna/ops/movement.h"

#include "formats/slicing.h"
#include "formats/tflite/importer.h"
#include "ulna/ops/shapes.h"

namespace ulna::tflite {
namespace {

// For a row whose further input is a list.
template <class Operator>
Values move_by_list(const Call& call) {
  return {moved(call.graph, Operator{}, {call.stored(0), call.list(1)})};
}

template <class Operator, class Options>
Values move_blocks(const Call& call) {
  return {moved(call.graph, Operator{call.options<Options>().block()}, {call.stored(0)})};
}

Value* without_parts(const Call& call) {
  return call.input(0).is_complex() ? complex_part(call.graph, call[0], 0) : call[0];
}

Values shape(const Call& call) { return {shape_of(call.graph, without_parts(call))}; }

Values rank(const Call& call) {
  return {reshape(call.graph, shape_of(call.graph, shape_of(call.graph, without_parts(call))), {})};
}

// Sparse constants are made dense as they are read.
Values densify(const Call& call) { return {call[0]}; }

Values reshape_to(const Call& call) {
  Graph& graph = call.graph;
  Value* target = call.optional(1);
  if (target != nullptr && target->shape().is_ranked() && target->rank() == 1 && is_integer(target->type.dtype)) {
    target = call.list(1);
  } else {
    std::vector<int64_t> dims = all_of(call.options<fb::ReshapeOptions>().shape());
    if (dims == std::vector<int64_t>{0}) dims.clear();  // How early converters wrote a scalar.
    target = integers(graph, dims);
  }
  if (call.input(0).is_complex()) target = concat(graph, {target, integers(graph, Shape{2})}, 0);
  return {moved(graph, ops::Reshape{}, {call.stored(0), target})};
}

Values squeeze_axes(const Call& call) {
  const std::vector<int64_t> axes = all_of(call.options<fb::SqueezeOptions>().axes());
  return {moved(call.graph, ops::Squeeze{}, {call.stored(0), axes.empty() ? nullptr : integers(call.graph, axes)})};
}

Values transpose_axes(const Call& call) {
  Shape order(call.integers(1));
  for (int64_t& axis : order) axis = order.axis(axis);
  return {transpose(call.graph, call.stored(0), order)};
}

Values concatenate(const Call& call) {
  const auto& options = call.options<fb::ConcatenationOptions>();
  Values parts;
  for (size_t slot = 0; slot < call.inputs.size(); ++slot)
    parts.push_back(call[slot]->type.is_quantized() && call.result().is_quantized() ? call[slot] : call.stored(slot));
  return {call.finish(ops::Concat{options.axis()}, parts, options.activation())};
}

Values pack(const Call& call) {
  const int axis = call.options<fb::PackOptions>().axis();
  Values parts;
  for (size_t slot = 0; slot < call.inputs.size(); ++slot)
    parts.push_back(unsqueeze(call.graph, call.stored(slot), {axis}));
  return {concat(call.graph, parts, axis)};
}

Values split_along(const Call& call, size_t slot, int axis, Value* sizes) {
  Value* x = call.stored(slot);
  const auto count = static_cast<int64_t>(call.output_count());
  if (sizes == nullptr && x->shape().is_ranked() && is_known(x->shape()[axis]))
    require(x->shape()[axis] % count == 0, "axis {} of {} has no {} equal parts", axis, x->type, count);
  return call.graph.add_node(ops::Split{axis}, {x, sizes}, std::vector(count, x->type.encoding()))->outputs;
}

Values split(const Call& call) { return split_along(call, 1, call.integer(0), nullptr); }

Values split_v(const Call& call) { return split_along(call, 0, call.integer(2), call.list(1)); }

Values unpack(const Call& call) {
  const int axis = call.options<fb::UnpackOptions>().axis();
  Values parts = split_along(call, 0, axis, nullptr);
  for (Value*& part : parts) part = squeeze(call.graph, part, {axis});
  return parts;
}

Values slice_with_sizes(const Call& call) {
  return {slice_by_size(call.graph, call.stored(0), call.list(1), call.list(2))};
}

Values slice_with_strides(const Call& call) {
  const auto& options = call.options<fb::StridedSliceOptions>();
  const SliceMasks masks{.begin = options.begin_mask(),
                         .end = options.end_mask(),
                         .ellipsis = options.ellipsis_mask(),
                         .new_axis = options.new_axis_mask(),
                         .shrink = options.shrink_mask(),
                         .ends_are_lengths = options.offset()};
  return {strided_slice(call.graph, call.stored(0), {call.list(1), call.list(2), call.list(3)}, masks)};
}

Values reverse(const Call& call) { return {reverse_axes(call.graph, call.stored(0), call.list(1))}; }

Values pad(const Call& call) {
  Value* filler = call.optional(2) != nullptr ? folded(call.graph, reshape(call.graph, call.stored(2), {})) : nullptr;
  return {moved(call.graph, ops::Pad{}, {call.stored(0), pad_list(call.graph, call[1]), filler})};
}

Values mirror_pad(const Call& call) {
  const auto mode = call.options<fb::MirrorPadOptions>().symmetric() ? ops::PadMode::symmetric : ops::PadMode::reflect;
  return {moved(call.graph, ops::Pad{mode}, {call.stored(0), pad_list(call.graph, call[1])})};
}

template <auto kMove>
Values move_batches(const Call& call) {
  return {kMove(call.graph, call.stored(0), call.list(1), call[2])};
}

Values fill(const Call& call) { return {moved(call.graph, ops::Expand{}, {call.stored(1), call.list(0)})}; }

Values zeros_like(const Call& call) {
  Graph& graph = call.graph;
  return {graph.add(ops::Expand{}, {scalar(graph, 0, call.output().dtype()), shape_of(graph, call[0])})};
}

Values broadcast_args(const Call& call) {
  Value* x = scalar(call.graph, 0, DType::u8);
  for (const int slot : {0, 1}) x = call.graph.add(ops::Expand{}, {x, call.list(slot)});
  return {shape_of(call.graph, x)};
}

Values dilate_axes(const Call& call) {
  return {dilate(call.graph, call.stored(0), Shape(call.integers(1)), call.stored(2))};
}

constexpr std::string_view kConstantAxis = "The axis must be constant.";

constexpr Row kRows[] = {
    {"BATCH_TO_SPACE_ND", move_batches<batch_to_space>},
    {"BROADCAST_ARGS", broadcast_args},
    {"BROADCAST_TO", move_by_list<ops::Expand>, "", Complex::by_parts},
    {"CONCATENATION", concatenate, "", Complex::by_parts},
    {"DENSIFY", densify},
    {"DEPTH_TO_SPACE", move_blocks<ops::DepthToSpace, fb::DepthToSpaceOptions>},
    {"DILATE", dilate_axes, "The dilations must be constant."},
    {"EXPAND_DIMS", move_by_list<ops::Unsqueeze>, "", Complex::by_parts},
    {"FILL", fill},
    {"MIRROR_PAD", mirror_pad},
    {"PACK", pack, "", Complex::by_parts},
    {"PAD", pad, "", Complex::by_parts},
    {"PADV2", pad, "", Complex::by_parts},
    {"RANK", rank, "", Complex::handled},
    {"RESHAPE", reshape_to, "", Complex::handled},
    {"REVERSE_V2", reverse, "", Complex::by_parts},
    {"SHAPE", shape, "", Complex::handled},
    {"SLICE", slice_with_sizes, "", Complex::by_parts},
    {"SPACE_TO_BATCH_ND", move_batches<space_to_batch>},
    {"SPACE_TO_DEPTH", move_blocks<ops::SpaceToDepth, fb::SpaceToDepthOptions>},
    {"SPLIT", split, kConstantAxis, Complex::by_parts},
    {"SPLIT_V", split_v, kConstantAxis, Complex::by_parts},
    {"SQUEEZE", squeeze_axes, "", Complex::by_parts},
    {"STRIDED_SLICE", slice_with_strides, "", Complex::by_parts},
    {"TILE", move_by_list<ops::Tile>, "", Complex::by_parts},
    {"TRANSPOSE", transpose_axes, "The order must be constant.", Complex::by_parts},
    {"UNPACK", unpack, "", Complex::by_parts},
    {"ZEROS_LIKE", zeros_like, "", Complex::handled},
};

}  // namespace

Rows movement_rows() { return kRows; }

Value* dilate(Graph& graph, Value* x, const Shape& dilations, Value* filler) {
  require(dilations.rank() == x->rank(), "dilations {} do not fit {}", dilations, x->type);
  for (int axis = 0; axis < dilations.rank(); ++axis) {
    const int64_t gap = dilations[axis] - 1;
    require(dilations[axis] >= 1, "the dilations are {}", dilations);
    if (gap == 0) continue;
    Shape factors = Shape::filled(x->rank(), 1);
    factors[axis] = dilations[axis];
    Value* target = binary(graph, Binary::mul, shape_of(graph, x), integers(graph, factors));
    x = moved(
        graph, ops::Pad{},
        {unsqueeze(graph, x, {axis + 1}), integers(graph, Shape{0, gap}), filler, integers(graph, Shape{axis + 1})});
    x = slice(graph, moved(graph, ops::Reshape{}, {x, target}), axis, 0, -gap);
  }
  return x;
}

}  // namespace ulna::tflite
