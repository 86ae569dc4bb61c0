// Layers that read shapes, or only move elements.
#include "formats/armnn/importer.h"
#include "formats/slicing.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/shapes.h"

namespace ulna::armnn {
namespace {

using fb::Kind;

template <class T>
Value* list(const Call& call, const flatbuffers::Vector<T>* numbers) {
  return integers(call.graph, Shape(all_of(numbers)));
}

Shape own_list(const Call& call) { return Shape(all_of(call.descriptor<fb::List>().list())); }

Values shape(Call& call) { return {shape_of(call.graph, call[0])}; }

Values rank(Call& call) { return {reshape(call.graph, shape_of(call.graph, shape_of(call.graph, call[0])), {})}; }

Values reshape_to(Call& call) { return {reshape(call.graph, call.stored(0), own_list(call))}; }

Values permute(Call& call) { return call.lower(layers::Permute{own_list(call)}, {call.stored(0)}); }

Values transpose_axes(Call& call) { return {transpose(call.graph, call.stored(0), own_list(call))}; }

Values tile(Call& call) { return call.finish(ops::Tile{}, {call[0], integers(call.graph, own_list(call))}); }

Values reverse(Call& call) {
  Value* axes = folded(call.graph, cast(call.graph, reshape(call.graph, call[1], {-1}), DType::i64));
  return {reverse_axes(call.graph, call[0], axes)};
}

// Arm NN reads the shape from the result's declaration alone.
Values fill(Call& call) {
  Graph& graph = call.graph;
  const Type& result = call.results[0];
  require(result.dtype != DType::none, "its result has no type");
  const Tensor value = Tensor::scalar(call.descriptor<fb::Fill>().value()).encoded(without_bias_scale(result));
  Value* shape = result.shape.is_static() ? integers(graph, result.shape) : cast(graph, call[0], DType::i64);
  return {moved(graph, ops::Expand{}, {graph.constant(value), shape})};
}

Values slice_with_sizes(Call& call) {
  const auto& own = call.descriptor<fb::Slice>();
  return {slice_by_size(call.graph, call.stored(0), list(call, own.starts()), list(call, own.sizes()))};
}

Values slice_with_strides(Call& call) {
  const auto& own = call.descriptor<fb::StridedSlice>();
  require(length(own.ends()) == length(own.starts()) && length(own.steps()) == length(own.starts()),
          "its starts, ends and strides differ in length");
  const SliceMasks masks{own.begin_mask(), own.end_mask(), own.ellipsis_mask(), own.new_axis_mask(), own.shrink_mask()};
  return {strided_slice(call.graph, call.stored(0),
                        {list(call, own.starts()), list(call, own.ends()), list(call, own.steps())}, masks)};
}

Values split(Call& call) {
  const auto& own = call.descriptor<fb::Views>();
  Values parts;
  for (int64_t i = 0; i < std::ssize(call.results); ++i)
    parts.push_back(slice_by_size(call.graph, call[0],
                                  list(call, at(or_defaults(own.origins()).origins(), i, "view")->list()),
                                  list(call, at(own.sizes(), i, "view")->list())));
  return parts;
}

struct Part {
  Shape origin;
  Value* value;
};

// Joins the parts, sorted by origin, that lie at one place on all axes before this one.
Value* join(const Call& call, std::span<const Part> parts, int axis) {
  if (axis == parts[0].origin.rank()) {
    require(parts.size() == 1, "two inputs lie at {}", parts[0].origin);
    return parts[0].value;
  }
  Values rows;
  for (int64_t place = 0; !parts.empty(); place += rows.back()->shape()[axis]) {
    const auto count =
        std::ranges::find_if(parts, [&](const Part& part) { return part.origin[axis] != place; }) - parts.begin();
    require(count > 0, "the input at {} leaves a gap, overlaps another, or is off the others' grid", parts[0].origin);
    rows.push_back(join(call, parts.first(count), axis + 1));
    parts = parts.subspan(count);
  }
  return rows.size() == 1 ? rows[0] : call.finish(ops::Concat{axis}, rows)[0];
}

// The origins say where each input goes. The axis is only a note beside them, which need not be set.
Values concatenate(Call& call) {
  const auto& own = call.descriptor<fb::Origins>();
  std::vector<Part> parts;
  for (Value* input : call.all_inputs()) {
    if (!input->shape().is_static()) return call.finish(ops::Concat{own.axis()}, call.all_inputs());
    const Shape origin(all_of(at(own.origins(), std::ssize(parts), "view")->list()));
    require(origin.rank() == input->rank() && origin.rank() == call[0]->rank(), "origin {} does not fit {}", origin,
            input->type);
    parts.push_back({origin, input});
  }
  require(!parts.empty(), "it has no inputs");
  std::ranges::sort(parts, std::ranges::lexicographical_compare, &Part::origin);
  return {join(call, parts, 0)};
}

Values stack(Call& call) {
  const int axis = call.descriptor<fb::OnAxis>().axis();
  Values parts = call.all_inputs();
  for (Value*& part : parts) part = unsqueeze(call.graph, part, {axis});
  return call.finish(ops::Concat{axis}, parts);
}

Tensor pairs_of(const flatbuffers::Vector<uint32_t>* numbers) {
  return Tensor::of(all_of(numbers), {static_cast<int64_t>(length(numbers) / 2), 2});
}

// The value is a stored number, even if the input is quantized.
Values pad(Call& call) {
  const auto& own = call.descriptor<fb::Pad>();
  const auto mode = pick({ops::PadMode::constant, ops::PadMode::reflect, ops::PadMode::symmetric}, own.mode(), "mode");
  Value* x = call.stored(0);
  const DType dtype = x->type.dtype;
  Value* filler = nullptr;
  if (mode == ops::PadMode::constant) {
    require(is_float(dtype) || (own.value() >= lowest(dtype) && own.value() <= highest(dtype)),
            "the value {} is outside {}", own.value(), dtype);
    const Encoding encoding = x->type.is_quantized_per_tensor() ? x->type.encoding() : Encoding{dtype};
    filler = reinterpret(call.graph, scalar(call.graph, own.value(), dtype), encoding);
  }
  return call.finish(ops::Pad{mode}, {x, pad_list(call.graph, call.graph.constant(pairs_of(own.pairs()))), filler});
}

template <auto kMove>
Values move_batches(Call& call) {
  Graph& graph = call.graph;
  const auto& own = call.descriptor<fb::BatchBlocks>();
  const Layout layout = layout_of(own.layout());
  Value* x = layers::channels_last(graph, layout, call[0]);
  return {layers::in_layout(graph, layout,
                            kMove(graph, x, list(call, own.blocks()), graph.constant(pairs_of(own.pairs()))))};
}

template <class Operator>
Values move_blocks(Call& call) {
  const auto& own = call.descriptor<fb::DepthBlocks>();
  Value* x = std::is_same_v<Operator, ops::DepthToSpace> ? call.stored(0) : call[0];
  return finish_in_layout(call.lowering({}), layout_of(own.layout()), Operator{own.block()}, {x});
}

Values shuffle(Call& call) {
  Graph& graph = call.graph;
  const auto& own = call.descriptor<fb::ChannelShuffle>();
  Value* x = call[0];
  const int axis = x->shape().axis(own.axis());
  require(own.groups() > 0 && (!is_known(x->shape()[axis]) || x->shape()[axis] % own.groups() == 0),
          "axis {} of {} has no {} equal groups", axis, x->type, own.groups());
  Value* shape = shape_of(graph, x);
  Value* grouped = concat(graph,
                          {slice(graph, shape, 0, 0, axis), integers(graph, Shape{own.groups(), -1}),
                           slice(graph, shape, 0, axis + 1, kMaxRank)},
                          0);
  Shape order = unmoved_axes(x->rank() + 1);
  std::swap(order[axis], order[axis + 1]);
  return call.finish(ops::Reshape{}, {transpose(graph, moved(graph, ops::Reshape{}, {x, grouped}), order), shape});
}

Values gather(Call& call) { return call.finish(ops::Gather{call.descriptor<fb::OnAxis>().axis()}, {call[0], call[1]}); }

Values gather_nd(Call& call) { return call.finish(ops::GatherNd{}, {call[0], call[1]}); }

// (data, indices, updates), or with a shape in place of data that are all zero.
Values scatter_nd(Call& call) {
  using enum ops::Combine;
  constexpr int kSubtract = 2;
  Graph& graph = call.graph;
  const auto& own = call.descriptor<fb::ScatterNd>();
  require_support(!own.has_axis(), "an axis");
  const ops::Combine combine = pick({replace, add, add, max, min}, own.function(), "function");
  Value* updates = own.function() == kSubtract ? unary(graph, Unary::neg, call[2]) : call[2];
  Value* data = call[0];
  if (!own.has_input())
    data = graph.add(ops::Expand{}, {scalar(graph, 0, updates->type.real_dtype()), cast(graph, data, DType::i64)});
  return call.finish(ops::ScatterNd{combine}, {data, call[1], updates});
}

constexpr std::string_view kGrid = "Inputs that are joined along several axes must form rows.";

constexpr Row kRows[] = {
    {Kind::BatchToSpaceNd, move_batches<batch_to_space>},
    {Kind::ChannelShuffle, shuffle},
    {Kind::Concat, concatenate, kGrid},
    {Kind::DepthToSpace, move_blocks<ops::DepthToSpace>},
    {Kind::Fill, fill},
    {Kind::Gather, gather},
    {Kind::GatherNd, gather_nd},
    {Kind::Merger, concatenate, kGrid},
    {Kind::Pad, pad},
    {Kind::Permute, permute},
    {Kind::Rank, rank},
    {Kind::Reshape, reshape_to},
    {Kind::ReverseV2, reverse},
    {Kind::ScatterNd, scatter_nd, "No axis."},
    {Kind::Shape, shape},
    {Kind::Slice, slice_with_sizes},
    {Kind::SpaceToBatchNd, move_batches<space_to_batch>},
    {Kind::SpaceToDepth, move_blocks<ops::SpaceToDepth>},
    {Kind::Splitter, split},
    {Kind::Stack, stack},
    {Kind::StridedSlice, slice_with_strides},
    {Kind::Tile, tile},
    {Kind::Transpose, transpose_axes},
};

}  // namespace

Rows movement_rows() { return kRows; }

}  // namespace ulna::armnn
